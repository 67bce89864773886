version: "2"

run:
  build-tags: [long]

linters:
  default: none
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errcheck
    - errorlint
    - govet
    - ineffassign
    - misspell
    - nolintlint
    - staticcheck
    - unconvert
    - unused
  settings:
    errcheck:
      # Closing these reports nothing that a caller could act on.
      exclude-functions:
        - (*go.mongodb.org/mongo-driver/v2/mongo.Cursor).Close
        - (*go.mongodb.org/mongo-driver/v2/mongo.ChangeStream).Close
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports go one way: cmd/pcsm, pushgateway, reconcile, replicate, lease.
      rules:
        lease:
          list-mode: lax
          files: ["${base-path}/lease/**", "!$test"]
          deny:
            - { pkg: pcsm/, desc: the lease knows nothing of replication }
        replicate:
          list-mode: lax
          files: ["${base-path}/replicate/**", "!$test"]
          allow: [pcsm/lease, pcsm/replicate]
          deny:
            - { pkg: pcsm/, desc: replicate builds on lease alone }
        reconcile:
          list-mode: lax
          files: ["${base-path}/reconcile/**", "!$test"]
          allow: [pcsm/lease, pcsm/replicate, pcsm/reconcile/preflight]
          deny:
            - { pkg: pcsm/, desc: reconcile builds on lease and replicate alone }
        pushgateway:
          list-mode: lax
          files: ["${base-path}/pushgateway/**", "!$test"]
          allow: [pcsm/reconcile]
          deny:
            - { pkg: pcsm/, desc: metrics come from the status alone }
        command:
          list-mode: lax
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - { pkg: pcsm/integration, desc: the harness is no part of the binary }
        integration:
          list-mode: lax
          files: ["${base-path}/integration/**"]
          allow: [pcsm/integration]
          deny:
            - { pkg: pcsm/, desc: the harness judges pcsm from the outside }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
