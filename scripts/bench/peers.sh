#!/bin/bash
# Builds the peers that race.py needs besides libFuzzer, from their crates: AFL++, honggfuzz and LibAFL's
# libFuzzer runtime. On Debian they need the packages clang-19, llvm-19-dev, lld-19, libclang-19-dev,
# libclang-rt-19-dev, binutils-dev, libunwind-dev, libblocksruntime-dev and liblzma-dev.
set -euo pipefail
out=${1:-$(dirname "$0")/../../target/bench/peers}
mkdir -p "$out"
cd "$out"

# Prints the folder of a crate's source. Inside our workspace, cargo would look only at our dependencies.
unpacked() {
  (cd / && cargo info "$1@$2" >/dev/null)
  echo "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2"
}

if [ ! -f afl/libAFLDriver.a ]; then
  rm -rf afl && cp -r "$(unpacked cargo-afl-common 0.18.2)/AFLplusplus" afl
  make -C afl LLVM_CONFIG=llvm-config-19 NO_NYX=1 NO_PYTHON=1 AFL_NO_X86=1 afl-fuzz afl-showmap afl-tmin llvm
  make -C afl/utils/aflpp_driver LLVM_CONFIG=llvm-config-19
fi
if [ ! -x honggfuzz/honggfuzz ]; then
  rm -rf honggfuzz && cp -r "$(unpacked honggfuzz 0.5.63)/honggfuzz" honggfuzz
  make -C honggfuzz honggfuzz libhfuzz/libhfuzz.a libhfcommon/libhfcommon.a
fi
if [ ! -f libafl/target/release/libafl_libfuzzer_runtime.a ]; then
  rm -rf libafl && cp -r "$(unpacked libafl_libfuzzer 0.16.1)/runtime" libafl
  sed -E -e 's|path = "\.\./libafl[a-z_]*"|version = "0.16.1"|' -e 's/^debug = true/debug = false/' \
    libafl/Cargo.toml.template >libafl/Cargo.toml
  echo '[workspace]' >>libafl/Cargo.toml
  (cd libafl && CC=clang-19 CXX=clang++-19 cargo build --release)
fi
