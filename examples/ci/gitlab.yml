# Save as .gitlab-ci.yml. docs/ci.md explains the variables, and what the runner must allow.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables:
        FORGE_REMOTE_READ_ONLY: "true"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

forge:
  image: buildpack-deps:trixie-scm
  variables:
    GIT_DEPTH: "0"
    # GitLab only keeps folders that are inside the checkout.
    FORGE_CACHE_DIR: $CI_PROJECT_DIR/.forge-cache
    FORGE_CACHE_MAX_SIZE: 5GB
  cache:
    key: forge
    paths: [.forge-cache]
  script:
    - bin=$(mktemp -d) && PATH=$bin:$PATH
    - curl -fsSL -o "$bin/forge" "$FORGE_BINARY_URL"
    - echo "$FORGE_BINARY_SHA256  $bin/forge" | sha256sum -c
    - chmod +x "$bin/forge"
    - forge lock --check
    - targets='//... - attr(tags, "\bmanual\b", //...)'
    - if [ -n "$CI_MERGE_REQUEST_DIFF_BASE_SHA" ]; then targets="affected($CI_MERGE_REQUEST_DIFF_BASE_SHA, $targets)"; fi
    - forge query "$targets" >"$bin/targets"
    - forge query "tests($targets)" >"$bin/tests"
    - xargs -r -d '\n' forge build -k <"$bin/targets"
    - xargs -r -d '\n' forge test --junit junit.xml <"$bin/tests"
    - if [ -z "$CI_MERGE_REQUEST_DIFF_BASE_SHA" ]; then forge verify //...; fi
  artifacts:
    when: always
    reports:
      junit: junit.xml
