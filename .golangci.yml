version: "2"
run:
  build-tags: [diskvm]
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - errorlint
  - forbidigo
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
  exclusions:
    rules:
    - linters: [forbidigo]
      path-except: ^jobs/(model|decide)/
    - linters: [forbidigo]
      path: _test\.go$
    # The tag is go-json-experiment's, which staticcheck does not know.
    - linters: [staticcheck]
      text: unknown `embed` tag option
  settings:
    # The layers of docs/architecture.md. Each list names all that a layer may import from this module.
    depguard:
      rules:
        model:
          files: ["**/jobs/model/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/model/]
          deny: &impure
          - {pkg: vmfailback.io/, desc: imports run one way}
          - {pkg: context, desc: this layer does no I/O}
          - {pkg: k8s.io/client-go, desc: this layer has no client}
          - {pkg: k8s.io/utils/clock, desc: time is an argument}
          - {pkg: kubevirt.io/client-go, desc: this layer has no client}
          - {pkg: math/rand, desc: equal inputs must give equal results}
          - {pkg: sigs.k8s.io/controller-runtime, desc: this layer has no client}
        decide:
          files: ["**/jobs/decide/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/model/, vmfailback.io/failback/jobs/decide/]
          deny: *impure
        kube:
          files: ["**/jobs/kube/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/model/, vmfailback.io/failback/jobs/decide/, vmfailback.io/failback/jobs/kube, vmfailback.io/failback/manifests]
          deny: &upward
          - {pkg: vmfailback.io/, desc: imports run one way}
        loops:
          files: ["**/jobs/bootwatch/**", "**/jobs/mover/**", "**/jobs/check/**", "**/webhook/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/model/, vmfailback.io/failback/jobs/decide/, vmfailback.io/failback/jobs/kube, vmfailback.io/failback/manifests]
          deny: *upward
        plugins:
          files: ["**/jobs/plugins/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/]
          deny: *upward
        disk:
          files: ["**/jobs/disk/**", "**/cmd/storage-resizer/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/disk]
          deny:
          - {pkg: vmfailback.io/, desc: the disk tool shares no code with the rest}
        commands:
          files: ["**/cmd/failback/**", "**/cmd/descheduler/**", "!$test"]
          list-mode: lax
          allow: [vmfailback.io/failback/jobs/, vmfailback.io/failback/webhook]
          deny: *upward
    forbidigo:
      analyze-types: true
      forbid:
      - {pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', pkg: ^time$, msg: time is an argument in this layer}
      - {pattern: '\.Now(Micro)?$', pkg: /meta/v1$, msg: time is an argument in this layer}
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
