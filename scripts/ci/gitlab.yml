# Add to .gitlab-ci.yml, and make a pipeline schedule. It needs a cgfuzz.toml, which `cgfuzz init`
# writes, and the CI/CD variable CGFUZZ_GIT, with the URL of cgfuzz's repository.
fuzz:
  image: rust:1
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  timeout: 80 minutes
  # Two jobs at once would each save a state without the other's findings.
  resource_group: cgfuzz
  variables:
    GIT_DEPTH: "0" # the history in which to find the commit that brought a bug
  cache:
    - key: cgfuzz-$CI_COMMIT_REF_SLUG
      paths: [cgfuzz-state]
      policy: pull
    - key: cgfuzz-tool
      paths: [.cgfuzz-tool]
      when: always
  script:
    - test -d cgfuzz-state || touch cgfuzz-started-afresh
    # This builds only when cgfuzz's repository has moved on.
    - cargo install --locked --root .cgfuzz-tool --git "$CGFUZZ_GIT" cgfuzz
    - export PATH="$PWD/.cgfuzz-tool/bin:$PATH"
    - cgfuzz ci --time 1h
  after_script:
    - tar -cf cgfuzz-state.partial cgfuzz-state && mv cgfuzz-state.partial cgfuzz-state.tar
  artifacts:
    when: always
    # They hold inputs that crash the program.
    access: developer
    paths:
      - cgfuzz-reports
      - cgfuzz-state/crashes
      - cgfuzz-state.tar
      - cgfuzz-started-afresh
    reports:
      junit: cgfuzz-reports/junit.xml

# A cache that cannot be restored only warns, and `fuzz` would then save an empty state over the findings
# and the corpus. So this job restores it again, and saves only if nothing is lost by that.
keep-fuzzing-state:
  image: rust:1
  needs: [fuzz]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      # Also after a red night, whose findings would otherwise be new again tomorrow.
      when: always
  resource_group: cgfuzz
  cache:
    key: cgfuzz-$CI_COMMIT_REF_SLUG
    paths: [cgfuzz-state]
    when: on_success
  script:
    - |
      if [ -e cgfuzz-started-afresh ] && [ -e cgfuzz-state/.gitignore ]; then
        echo "The saved state was not restored for fuzzing. It is kept, and tonight's is dropped."
        exit 1
      fi
      rm -rf cgfuzz-state
      tar -xf cgfuzz-state.tar

# It starts from the last night's state, and saves none. To read a protected branch's cache, turn off
# "Use separate caches for protected branches" in the project's CI/CD settings.
fuzz-merge-request:
  image: rust:1
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  timeout: 30 minutes
  interruptible: true
  variables:
    GIT_DEPTH: "0"
  cache:
    - key: cgfuzz-$CI_DEFAULT_BRANCH
      paths: [cgfuzz-state]
      policy: pull
    - key: cgfuzz-tool
      paths: [.cgfuzz-tool]
      when: always
  script:
    - cargo install --locked --root .cgfuzz-tool --git "$CGFUZZ_GIT" cgfuzz
    - export PATH="$PWD/.cgfuzz-tool/bin:$PATH"
    # The first variable is set only if the pipeline runs on the result of the merge.
    - cgfuzz ci --time 10m --base "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
  artifacts:
    when: always
    access: developer
    paths:
      - cgfuzz-reports
      - cgfuzz-state/crashes
    reports:
      junit: cgfuzz-reports/junit.xml
