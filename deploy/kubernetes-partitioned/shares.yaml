# The number of shares stands three times here, and cannot change once the replication has begun.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pcsm
spec:
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 4
      parallelism: 4
      # One share's failure must not end the others' pods.
      backoffLimit: null
      backoffLimitPerIndex: 0
      template:
        spec:
          containers:
            - name: pcsm
              # The Job's controller gives each pod this variable.
              args: [once, --run-for, 90s, --partition, $(JOB_COMPLETION_INDEX)/4]
