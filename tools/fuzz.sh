#!/bin/bash
# Fuzz mount, reading, writing, reclaim, fsck and repair over damaged pools.
# Usage: tools/fuzz.sh [SECONDS] [LIBFUZZER_OPTION...]
#
# Builds pmfuse-fuzz in build-fuzz/ with Clang, AddressSanitizer and UndefinedBehaviorSanitizer,
# and runs it for SECONDS (30 by default). One input may take 10 seconds and 1 GiB. The corpus stays
# in build-fuzz/corpus, so a later run goes on from it. To replay a failure, give the file that it
# names to build-fuzz/bin/pmfuse-fuzz.
set -euo pipefail

PMFUSE_BUILD_DIR=${PMFUSE_FUZZ_DIR:-$(dirname "$0")/../build-fuzz}
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

seconds=30
case ${1:-} in
  -h | --help)
    print_help
    exit
    ;;
  '' | -*) ;;
  *)
    [[ $1 =~ ^[1-9][0-9]*$ ]] || usage_error "'$1' is not a number of seconds"
    seconds=$1
    shift
    ;;
esac
command -v clang++ >/dev/null || die "libFuzzer needs Clang; run tools/install-deps.sh --fuzz"

configure -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Debug \
  -DPMFUSE_BUILD_FUZZER=ON -DCMAKE_CXX_FLAGS_DEBUG='-O1 -g1 -fno-omit-frame-pointer' \
  -DCMAKE_CXX_FLAGS='-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all'
build pmfuse-fuzz

mkdir -p "$build_dir/corpus"
# An input is one byte and then up to 32 mutations of 8 bytes, so short ones are of no use.
exec "$build_dir/bin/pmfuse-fuzz" -max_total_time="$seconds" -timeout=10 -rss_limit_mb=1024 \
  -max_len=257 -len_control=0 -print_final_stats=1 -artifact_prefix="$build_dir/" "$@" \
  "$build_dir/corpus"
