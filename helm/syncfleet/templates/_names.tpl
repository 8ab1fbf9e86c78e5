{{/* Short enough for the longest suffix, a pool's. */}}
{{- define "syncfleet.name" -}}
{{- $release := ternary .Release.Name (printf "%s-syncfleet" .Release.Name) (contains "syncfleet" .Release.Name) -}}
{{- .Values.fullnameOverride | default $release | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "syncfleet.releaseSelector" -}}
app.kubernetes.io/name: syncfleet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT), as do the next two. */}}
{{- define "syncfleet.selector" -}}
{{ include "syncfleet.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "syncfleet.labels" -}}
{{- $ := first . -}}
{{ include "syncfleet.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "syncfleet.metadata" -}}
{{- $ := first . -}}
name: {{ include "syncfleet.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "syncfleet.labels" . | nindent 2 }}
{{- end }}
