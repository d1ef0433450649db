# Copy to .github/workflows/. Set the variables CGFUZZ_REPOSITORY (a git URL) and FUZZ_REMOTE
# (s3://BUCKET/PREFIX) and the two secrets, and put your harness in TARGET.
name: fuzz fleet
on:
  schedule:
    - cron: "0 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  TARGET: fuzz/parser.c
  REMOTE: ${{ vars.FUZZ_REMOTE }}
  AWS_REGION: us-east-1

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - run: cargo install --locked --git "$SOURCE" --features cloud --root . cgfuzz
        env:
          SOURCE: ${{ vars.CGFUZZ_REPOSITORY }}
      - uses: actions/upload-artifact@v7
        with: {name: cgfuzz, path: bin/cgfuzz}

  fuzz:
    needs: build
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        # Plain builds search faster, and the sanitized ones run all that those find.
        sanitize: ["address,undefined", none]
        shard: [0, 1, 2, 3]
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {name: cgfuzz}
      - run: chmod +x cgfuzz
      - run: >-
          ./cgfuzz run --target "$TARGET" --sanitize ${{ matrix.sanitize }} --time 1h --workers auto
          --fail-on new --sync "$REMOTE" --machine shard-${{ strategy.job-index }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.FUZZ_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.FUZZ_SECRET_KEY }}

  analyze:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {name: cgfuzz}
      - run: |
          chmod +x cgfuzz
          ./cgfuzz sync "$REMOTE" --status
          ./cgfuzz cmin --all-counts --target "$TARGET" --sync "$REMOTE"
          ./cgfuzz cov --target "$TARGET" --sync "$REMOTE" --html coverage
          ./cgfuzz triage --target "$TARGET" --sync "$REMOTE" --fail-on new
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.FUZZ_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.FUZZ_SECRET_KEY }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ github.run_attempt }}
          include-hidden-files: true # the crash directory's .cgfuzz
          path: |
            coverage
            crashes
