version: "2"
run:
  build-tags: [system]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      ignore-rules: [rela, substituters] # words of ELF and of Nix
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
