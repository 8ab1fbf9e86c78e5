{{- if .Values.database.trial.enabled }}
{{ include "syncfleet.trialServer" (dict "root" $ "component" "postgresql" "own" .Values.database.trial "port" 5432 "variable" "DATABASE_URL" "url" "postgres://syncfleet:%s@%s:5432/syncfleet") }}
          args: [postgres, -c, max_connections=200]
          env:
            - { name: POSTGRES_USER, value: syncfleet }
            - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ include "syncfleet.name" $ }}-postgresql, key: password }
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql/data }
            - { name: scratch, mountPath: /var/run/postgresql }
            - { name: scratch, mountPath: /tmp }
          # Over TCP, which the image's first-run server does not listen on.
          readinessProbe:
            exec: { command: [pg_isready, --host=127.0.0.1, --username=syncfleet] }
            periodSeconds: 5
            timeoutSeconds: 5
{{- end }}
