version: "2"
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - errorlint
  - gocritic
  - misspell
  - nilerr
  - nolintlint
  - revive
  - testifylint
  - thelper
  - unconvert
  - unparam
  - usestdlibvars
  settings:
    testifylint:
      disable: [float-compare, require-error]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [vmfailback.io]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
