#!/bin/bash
# Fuzzes cgfuzz's own parsers with `cgfuzz ci`. Any finding makes the exit status 1.
#
#   scripts/fuzz_self.sh [TIME]     60 seconds by default, after the build
set -euo pipefail

# Cargo calls this script back for the workspace's crates, so only those are instrumented, and the
# dependencies that are already built are used as they are.
if [ -n "${FUZZ_SELF_WRAPS_RUSTC:-}" ]; then
  [[ " $* " == *" --crate-name build_script_build "* ]] && exec "$@"
  exec "$@" -C passes=sancov-module -C debuginfo=line-tables-only -C force-frame-pointers \
    -C llvm-args=-sanitizer-coverage-level=3 -C llvm-args=-sanitizer-coverage-inline-8bit-counters \
    -C llvm-args=-sanitizer-coverage-trace-compares
fi

cd "$(dirname "$0")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
work=$target/self-fuzz
mkdir -p "$work"
cargo build --quiet --locked -p cgfuzz
FUZZ_SELF_WRAPS_RUSTC=1 RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/fuzz_self.sh \
  cargo rustc --quiet --locked -p cgfuzz --example parsers --crate-type staticlib
CGFUZZ_SANITIZE=none "$target/debug/cgfuzz" cc -fsanitize=fuzzer "$target/debug/examples/libparsers.a" \
  -Wl,--gc-sections -lpthread -ldl -lm -o "$work/parsers"

# The gcov harness takes a .gcno and its .gcda as one input.
mkdir -p "$work/gcov-seeds"
for notes in crates/runner/tests/gcov/recorded/*.gcno; do
  { cat "$notes"; printf '<gcda>'; cat "${notes%.gcno}.gcda"; } >"$work/gcov-seeds/${notes##*/}"
done

# The configuration's paths are relative to it, so it is run beside the program.
cp fuzzer/examples/parsers.toml "$work/cgfuzz.toml"
ln -sfn "$PWD/triage/tests/data/reports" "$work/report-seeds"
ln -sfn "$PWD/native_targets/grammars" "$work/grammar-seeds"
ln -sfn "$PWD/fuzzer/tests/sync/format_1/findings/packs" "$work/pack-seeds"
ln -sfn "$PWD/fuzzer/tests/formats/state-1/cgfuzz-state/corpus/service" "$work/request-seeds"
mkdir -p "$work/openapi-seeds"
cp native_targets/services/openapi.yaml fuzzer/tests/formats/state-1/openapi.json "$work/openapi-seeds"
exec "$target/debug/cgfuzz" ci --config "$work/cgfuzz.toml" --time "${1:-60}"
