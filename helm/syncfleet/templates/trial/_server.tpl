{{/*
A trial store's Secret, Service and StatefulSet, up to its one container's own settings.
Takes a dict: `root`, `component`, `own`, `port`, `variable`, `url` (a format for password and host).
*/}}
{{- define "syncfleet.trialServer" -}}
{{- $id := list .root .component -}}
{{- $name := printf "%s-%s" (include "syncfleet.name" .root) .component -}}
{{- $password := include "syncfleet.generated" (list .root .component "password") -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "syncfleet.metadata" $id | nindent 2 }}
  annotations:
    # The volume outlives the release, and is of no use without its password.
    helm.sh/resource-policy: keep
data:
  password: {{ b64enc $password | quote }}
  {{ .variable }}: {{ printf .url $password $name | b64enc | quote }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "syncfleet.metadata" $id | nindent 2 }}
spec:
  ports:
    - { name: store, port: {{ .port }} }
  selector:
    {{- include "syncfleet.selector" $id | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "syncfleet.metadata" $id | nindent 2 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "syncfleet.selector" $id | nindent 6 }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .own.storage }} }
  template:
    metadata:
      labels:
        {{- include "syncfleet.selector" $id | nindent 8 }}
    spec:
      {{- include "syncfleet.placement" . | nindent 6 }}
      # The user of both official images.
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: scratch, emptyDir: {} }
      containers:
        - name: {{ .component }}
          image: {{ quote .own.image }}
          securityContext: {{ toJson .root.Values.securityContext }}
          resources: {{ toJson .own.resources }}
          ports:
            - { name: store, containerPort: {{ .port }} }
{{- end }}
