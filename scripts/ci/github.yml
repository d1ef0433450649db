# Copy to .github/workflows/fuzz.yml. It needs a cgfuzz.toml, which `cgfuzz init` writes, and the
# repository variable CGFUZZ_GIT, with the URL of cgfuzz's repository. In a private repository that has
# Code Security, set the variable CGFUZZ_CODE_SCANNING to true for alerts.
name: Fuzzing

on:
  schedule:
    - cron: "17 2 * * *"
  pull_request:
  workflow_dispatch:

permissions:
  actions: read
  contents: read
  security-events: write

# Two jobs at once would each save a state without the other's findings.
concurrency:
  group: cgfuzz-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CGFUZZ_GIT: ${{ vars.CGFUZZ_GIT }}

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 80
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # the history in which to find the commit that brought a bug

      - name: Find cgfuzz's revision
        id: tool
        run: |
          revision=$(git ls-remote "$CGFUZZ_GIT" HEAD)
          echo "revision=${revision:0:40}" >> "$GITHUB_OUTPUT"
      - uses: actions/cache/restore@v5
        id: installed
        with:
          path: ~/.cargo/bin/cgfuzz
          key: cgfuzz-binary-${{ runner.os }}-${{ runner.arch }}-${{ steps.tool.outputs.revision }}
      - name: Install cgfuzz
        if: steps.installed.outputs.cache-hit != 'true'
        env:
          REVISION: ${{ steps.tool.outputs.revision }}
        run: cargo install --locked --git "$CGFUZZ_GIT" --rev "$REVISION" cgfuzz
      - uses: actions/cache/save@v5
        if: steps.installed.outputs.cache-hit != 'true'
        with:
          path: ~/.cargo/bin/cgfuzz
          key: ${{ steps.installed.outputs.cache-primary-key }}

      # A cache entry cannot change, so each night saves a new one and restores the latest.
      - uses: actions/cache/restore@v5
        id: state
        with:
          path: cgfuzz-state
          key: cgfuzz-state-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: cgfuzz-state-
      # A restore that fails only warns. To go on would save an empty state over the findings and the corpus.
      - name: Check that no state was lost
        id: intact
        # A pull request starts from the last night's state, and saves none.
        if: github.event_name != 'pull_request'
        env:
          GH_TOKEN: ${{ github.token }}
          RESTORED: ${{ steps.state.outputs.cache-matched-key }}
        run: |
          [ -z "$RESTORED" ] || exit 0
          saved=$(gh api --method GET "repos/$GITHUB_REPOSITORY/actions/caches" \
            -f key=cgfuzz-state- -f ref="$GITHUB_REF" --jq .total_count)
          if [ "$saved" != 0 ]; then
            echo "::error::The saved state was not restored. Run the job again, or delete the cgfuzz-state caches to start afresh."
            exit 1
          fi
          echo "::warning::There is no saved state, so every finding is new. GitHub drops a cache after 7 days without use."

      - name: Fuzz
        if: github.event_name != 'pull_request'
        # With exec, a cancelled job's signal reaches cgfuzz, which then writes its reports.
        run: exec cgfuzz ci --time 1h
      - name: Fuzz the pull request
        if: github.event_name == 'pull_request'
        run: exec cgfuzz ci --time 10m --base "origin/$GITHUB_BASE_REF"

      # These also run after a red night, whose findings would otherwise be new again tomorrow.
      - uses: actions/cache/save@v5
        if: always() && steps.intact.outcome == 'success'
        with:
          path: cgfuzz-state
          key: ${{ steps.state.outputs.cache-primary-key }}
      - name: Show the summary
        if: always() && hashFiles('cgfuzz-reports/summary.md') != ''
        run: cat cgfuzz-reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: cgfuzz-${{ github.run_attempt }}
          include-hidden-files: true # the crash directory's .cgfuzz
          path: |
            cgfuzz-reports
            cgfuzz-state/crashes
      - uses: github/codeql-action/upload-sarif@v4
        # A private repository without Code Security refuses the upload, which would fail every night.
        if: >-
          always() && hashFiles('cgfuzz-reports/findings.sarif') != ''
          && (github.event.repository.visibility == 'public' || vars.CGFUZZ_CODE_SCANNING == 'true')
        with:
          sarif_file: cgfuzz-reports/findings.sarif
