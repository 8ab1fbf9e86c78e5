{{/* The ConfigMap key of a file. Keys cannot hold every character that a path can. */}}
{{- define "syncfleet.fileKey" -}}
{{- if regexMatch "^[A-Za-z0-9_-][A-Za-z0-9._-]*$" . }}{{ . }}{{ else }}file-{{ sha256sum . | trunc 16 }}{{ end -}}
{{- end }}

{{/* Never passed through `tpl`: the braces in a config are syncfleet's own. */}}
{{- define "syncfleet.configData" -}}
syncfleet.toml: {{ required "config is required: pass --set-file config=syncfleet.toml" .Values.config | quote }}
{{- range $path, $text := .Values.files }}
{{- if regexMatch "^/|(^|/)\\.\\.(/|$)|^syncfleet\\.toml$" $path }}
{{- fail (printf "files: %s must be a relative path below the config's folder, and not the config itself" $path) }}
{{- end }}
{{ include "syncfleet.fileKey" $path | quote }}: {{ quote $text }}
{{- end }}
{{- end }}

{{/* The config's `shutdown`, in whole seconds. */}}
{{- define "syncfleet.shutdownSeconds" -}}
{{- $text := "25s" -}}
{{- if contains "shutdown" .Values.config -}}
{{- $config := fromToml .Values.config -}}
{{- $text = ternary "unreadable" (dig "fleet" "shutdown" $text $config) (hasKey $config "Error") | toString | lower -}}
{{- end -}}
{{- $piece := "[0-9.]+ *(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)" -}}
{{- if not (regexMatch (printf "^ *(0|(%s *)+)$" $piece) $text) -}}
{{- fail "the chart cannot read fleet.shutdown in the config: set worker.terminationGracePeriodSeconds to ten seconds more than it" -}}
{{- end -}}
{{- $seconds := 0.0 -}}
{{- range regexFindAll "[0-9.]+ *[a-z]+" $text -1 -}}
{{- $unit := get (dict "ms" 0.001 "mil" 0.001 "s" 1 "m" 60 "h" 3600) (regexFind "ms|mil|[smh]" .) -}}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) $unit) -}}
{{- end -}}
{{- ceil $seconds | int -}}
{{- end }}

{{/* The secretKeyRef of a store's URL. Takes (list $ STORE VARIABLE SERVER OWN_SECRET). */}}
{{- define "syncfleet.storeRef" -}}
{{- $ := first . }}{{ $store := get $.Values (index . 1) }}{{ $name := include "syncfleet.name" $ -}}
{{- if ne 1 (list $store.secret.name $store.url $store.trial.enabled | compact | len) -}}
{{- fail (printf "set exactly one of %[1]s.secret.name, %[1]s.url and %[1]s.trial.enabled" (index . 1)) -}}
{{- end -}}
{{- if $store.secret.name -}}
{{- toJson $store.secret -}}
{{- else -}}
{{- dict "name" (printf "%s-%s" $name (index . (ternary 3 4 $store.trial.enabled))) "key" (index . 2) | toJson -}}
{{- end -}}
{{- end }}

{{/* A random value that upgrades keep. Takes (list $ SECRET_SUFFIX KEY). */}}
{{- define "syncfleet.generated" -}}
{{- $ := first . -}}
{{- $live := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" (include "syncfleet.name" $) (index . 1)) -}}
{{- dig "data" (last .) "" $live | b64dec | default (randAlphaNum 40) -}}
{{- end }}
