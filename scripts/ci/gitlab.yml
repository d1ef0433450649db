# Add to .gitlab-ci.yml, and make a pipeline schedule. It needs a cgfuzz.toml, which `cgfuzz init`
# writes, and the CI/CD variable CGFUZZ_GIT, with the URL of cgfuzz's repository.
fuzz:
  image: rust:1
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  timeout: 80 minutes
  # Two jobs at once would each save a state without the other's findings.
  resource_group: cgfuzz
  cache:
    key: cgfuzz-$CI_COMMIT_REF_SLUG
    paths:
      - cgfuzz-state
      - .cgfuzz-tool
    # Also after a red night, whose findings would otherwise be new again tomorrow.
    when: always
  script:
    # This builds only when cgfuzz's repository has moved on.
    - cargo install --locked --root .cgfuzz-tool --git "$CGFUZZ_GIT" cgfuzz
    - export PATH="$PWD/.cgfuzz-tool/bin:$PATH"
    - cgfuzz ci --time 1h
  artifacts:
    when: always
    # They hold inputs that crash the program.
    access: developer
    paths:
      - cgfuzz-reports
      - cgfuzz-state/crashes
    reports:
      junit: cgfuzz-reports/junit.xml
