apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "syncfleet.metadata" (list $ "config") | nindent 2 }}
data:
  {{- include "syncfleet.configData" $ | nindent 2 }}
{{- if or .Values.database.url .Values.redis.url (not .Values.token.secret.name) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "syncfleet.metadata" (list $ "secrets") | nindent 2 }}
data:
  {{- with .Values.database.url }}
  DATABASE_URL: {{ trim . | b64enc | quote }}
  {{- end }}
  {{- with .Values.redis.url }}
  REDIS_URL: {{ trim . | b64enc | quote }}
  {{- end }}
  {{- if not .Values.token.secret.name }}
  SYNCFLEET_TOKEN: {{ include "syncfleet.generated" (list $ "secrets" "SYNCFLEET_TOKEN") | b64enc | quote }}
  {{- end }}
{{- end }}
