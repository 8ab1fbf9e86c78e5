{{- $token := .Values.token.secret -}}
{{- if not $token.name -}}
{{- $token = dict "name" (printf "%s-secrets" (include "syncfleet.name" $)) "key" "SYNCFLEET_TOKEN" -}}
{{- end -}}
{{- $env := list (dict "name" "SYNCFLEET_TOKEN" "valueFrom" (dict "secretKeyRef" $token)) -}}
{{- if .Values.readToken.secret.name -}}
{{- $env = append $env (dict "name" "SYNCFLEET_READ_TOKEN" "valueFrom" (dict "secretKeyRef" .Values.readToken.secret)) -}}
{{- end -}}
{{- $args := list "coordinator" "--listen" (printf "%s:%d" .Values.listenAddress (int .Values.coordinator.port)) -}}
{{- with .Values.coordinator.basePath -}}
{{- $args = concat $args (list "--base-path" .) -}}
{{- end -}}
{{- /* The Service goes on sending requests for a moment after a pod is told to stop. */ -}}
{{- $lifecycle := dict "preStop" (dict "exec" (dict "command" (list "sleep" "5"))) -}}
{{ include "syncfleet.deployment" (dict "root" $ "component" "coordinator" "own" .Values.coordinator "args" $args "env" $env "grace" 30 "lifecycle" $lifecycle) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "syncfleet.metadata" (list $ "coordinator") | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ports:
    - { name: http, port: {{ int .Values.service.port }}, targetPort: http }
  selector:
    {{- include "syncfleet.selector" (list $ "coordinator") | nindent 4 }}
