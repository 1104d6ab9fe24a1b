version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - gocognit
    - misspell
    - nolintlint
    - unconvert
    - unparam
  settings:
    gocognit:
      min-complexity: 20
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [gocognit]
        path-except: ^(internal/engine|internal/simulation|internal/serving/server|proxy)/
    presets:
      - std-error-handling # unchecked Close, Flush and Fprint

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
