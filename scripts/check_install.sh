#!/bin/bash
# Installs the last commit into an empty prefix, and runs the README's example once the sources are gone.
#
#   scripts/check_install.sh           from a Git URL and from the packaged crates, with an empty cargo
#                                      home. Started by root, it runs as `nobody`.
#   scripts/check_install.sh --quick   only from the packaged crates, unoptimized, and with the
#                                      dependencies that the last quick check built.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}

install_from_git() {
  cargo install --quiet --locked --root git --git "file://$PWD/checkout" cgfuzz cgfuzz-triage
}

install_packaged() {
  (cd checkout && cargo package --quiet --workspace --locked --no-verify)
  mkdir crates
  local name patches=()
  for name in cgfuzz-{base,runner,http,triage} cgfuzz; do
    mkdir "crates/$name"
    # A package's files all bear one old date, by which cargo would take an earlier build for current.
    tar -xzf "$CARGO_TARGET_DIR"/package/"$name"-[0-9]*.crate -C "crates/$name" --strip-components=1 --touch
    ls "crates/$name"/{LICENSE,README.md} >/dev/null
    test ! -e "crates/$name/tests"
  done
  cp checkout/native_targets/records.c .
  rm -rf checkout
  # The patches stand in for a registry that holds the other crates.
  for name in cgfuzz-{base,runner,http}; do
    patches+=(--config "patch.crates-io.$name.path='$PWD/crates/$name'")
  done
  cargo install --quiet --locked "$@" --root packaged --path crates/cgfuzz-triage "${patches[@]}"
  patches+=(--config "patch.crates-io.cgfuzz-triage.path='$PWD/crates/cgfuzz-triage'")
  cargo install --quiet --locked "$@" --root packaged --path crates/cgfuzz "${patches[@]}"
  rm -rf crates
}

expect() {
  local wanted=$1 status=0
  shift
  "$@" || status=$?
  if [ "$status" -ne "$wanted" ]; then
    echo "\`$*\` ended with $status, not $wanted" >&2
    exit 3
  fi
}

run_example() (
  export PATH=$PWD/$1/bin:$PATH XDG_CACHE_HOME=$PWD/cache-$1
  mkdir -p "example-$1/native_targets"
  cp records.c "example-$1/native_targets"
  cd "example-$1"
  expect 1 cgfuzz run --target native_targets/records.c --time 10
  expect 1 cgfuzz-triage crashes
  expect 0 cgfuzz report --html report.html
  echo "ok: $1, as $(id -un)"
)

if [ "${1:-}" = --inside ]; then
  export CARGO_TARGET_DIR=$PWD/target
  install_from_git
  install_packaged
  rm -rf target "$CARGO_HOME/git"
  run_example git
  run_example packaged
  exit
fi

if [ "${1:-}" = --quick ]; then
  CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")/install
  export CARGO_TARGET_DIR CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false
  # The path is the same each time, so that each build replaces the last one's files.
  work=$cache/cgfuzz-install-check
  rm -rf "$work"
else
  work=$(mktemp -d)
fi
trap 'rm -rf "$work"' EXIT
git clone --quiet --no-hardlinks "$repository" "$work/checkout"

if [ "${1:-}" = --quick ]; then
  cd "$work"
  install_packaged --debug
  run_example packaged
  exit
fi

cp "$0" "$work/check"
# The user gets a toolchain and a cargo home of its own, since root's may be closed to it.
cp -a "$(rustc --print sysroot)" "$work/rust"
mkdir "$work/cargo"
cp "${CARGO_HOME:-$HOME/.cargo}"/config* "$work/cargo" 2>/dev/null || true
switch=()
if [ "$(id -u)" -eq 0 ]; then
  chown -R nobody "$work"
  switch=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi
cd "$work"
"${switch[@]}" env HOME="$work" CARGO_HOME="$work/cargo" PATH="$work/rust/bin:/usr/local/bin:/usr/bin:/bin" \
  bash check --inside
