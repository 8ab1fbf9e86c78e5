{{- /*
A hook runs before the release's resources exist, or while they are still the old ones, so it brings
its own config and URL. It would also run before a trial database exists, so with one of those each
pod migrates in an init container instead.
*/ -}}
{{- define "syncfleet.hookMetadata" -}}
{{ include "syncfleet.metadata" (list (first .) "migrate") }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if not .Values.database.trial.enabled }}
{{- $pod := dict "root" $ "component" "migrate" "own" .Values.migration "hook" true }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "syncfleet.hookMetadata" (list $ 0) | nindent 2 }}
data:
  {{- include "syncfleet.configData" $ | nindent 2 }}
{{- with .Values.database.url }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "syncfleet.hookMetadata" (list $ 0) | nindent 2 }}
data:
  DATABASE_URL: {{ trim . | b64enc | quote }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "syncfleet.hookMetadata" (list $ 1) | nindent 2 }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: {{ int .Values.migration.activeDeadlineSeconds }}
  template:
    metadata:
      {{- include "syncfleet.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "syncfleet.pod" $pod | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migrate
          args: [migrate]
          {{- include "syncfleet.container" $pod | nindent 10 }}
{{- end }}
