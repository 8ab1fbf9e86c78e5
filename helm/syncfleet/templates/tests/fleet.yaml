{{- $pod := dict "root" $ "component" "test" "own" .Values.migration -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "syncfleet.metadata" (list $ "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "syncfleet.pod" $pod | nindent 2 }}
  restartPolicy: Never
  containers:
    # Reads the config and the stores, as a worker would.
    - name: status
      args: [status]
      {{- include "syncfleet.container" $pod | nindent 6 }}
    - name: service
      image: {{ quote .Values.test.image }}
      command: [wget, -O-, -T, "10", "http://{{ include "syncfleet.name" $ }}-coordinator:{{ int .Values.service.port }}/readyz"]
      securityContext: {{ toJson .Values.securityContext }}
      resources: {{ toJson .Values.migration.resources }}
