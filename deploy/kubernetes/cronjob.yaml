apiVersion: batch/v1
kind: CronJob
metadata:
  name: pcsm
  labels:
    app.kubernetes.io/name: pcsm
spec:
  schedule: "* * * * *"
  # Runs overlap on purpose: the next one waits as STANDBY, so replication has no gap.
  concurrencyPolicy: Allow
  # A run that is later than this is left to the next minute's.
  startingDeadlineSeconds: 30
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      # The next minute's run is the retry.
      backoffLimit: 0
      # --run-for, plus time to schedule the pod and pull its image.
      activeDeadlineSeconds: 180
      template:
        metadata:
          labels:
            app.kubernetes.io/name: pcsm
        spec:
          restartPolicy: Never
          # On SIGTERM pcsm drains, releases the lease and pushes its metrics.
          terminationGracePeriodSeconds: 30
          automountServiceAccountToken: false
          # A Service named pcsm would otherwise set PCSM_PORT to a URL.
          enableServiceLinks: false
          affinity:
            podAntiAffinity:
              preferredDuringSchedulingIgnoredDuringExecution:
                - weight: 100
                  podAffinityTerm:
                    topologyKey: kubernetes.io/hostname
                    labelSelector:
                      matchLabels:
                        app.kubernetes.io/name: pcsm
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: pcsm
              # Without an imagePullPolicy, Kubernetes pulls the tag latest for each run, and any other tag once.
              image: pcsm
              args: [once, --run-for, 90s]
              envFrom:
                - configMapRef:
                    name: pcsm
                # It holds PCSM_SOURCE_URI and PCSM_TARGET_URI.
                - secretRef:
                    name: pcsm
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests:
                  cpu: 250m
                  memory: 256Mi
                limits:
                  memory: 512Mi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
