{{- if .Values.redis.trial.enabled }}
{{ include "syncfleet.trialServer" (dict "root" $ "component" "redis" "own" .Values.redis.trial "port" 6379 "variable" "REDIS_URL" "url" "redis://:%s@%s:6379") }}
          args:
            - redis-server
            - --appendonly
            - "yes"
            - --maxmemory
            - {{ quote .Values.redis.trial.maxmemory }}
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(REDISCLI_AUTH)
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: {{ include "syncfleet.name" $ }}-redis, key: password }
          volumeMounts:
            - { name: data, mountPath: /data }
          readinessProbe:
            exec: { command: [redis-cli, -e, ping] }
            periodSeconds: 5
            timeoutSeconds: 5
{{- end }}
