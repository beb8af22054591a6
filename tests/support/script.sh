# What the tests that are shell scripts share. CTest sets PMFUSE_BUILD_DIR.
# shellcheck shell=bash
set -Eeuo pipefail
# shellcheck source=../../tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/common.sh"
trap 'say "line $LINENO failed: $BASH_COMMAND"' ERR

skip() {
  [[ ${CI:-} != true ]] || die "cannot run: $1"
  die "skipped: $1" 77
}

# Makes $scratch, a folder that goes when the test ends, with whatever is mounted in it.
make_scratch() {
  scratch=$(mktemp -d -t pmfuse-test.XXXXXX)
  # In a sanitizer build, a report by any process fails the test.
  mkdir -m 777 "$scratch/.reports"
  export ASAN_OPTIONS=${ASAN_OPTIONS:-}:log_path=$scratch/.reports/report
  export TSAN_OPTIONS=${TSAN_OPTIONS:-}:log_path=$scratch/.reports/report
  trap remove_scratch EXIT
  trap 'exit 143' TERM INT
}

remove_scratch() {
  local target reports
  while read -r target; do
    target=$(printf %b "$target")
    if [[ $target == "$scratch"/* ]]; then
      fusermount3 -uz "$target" 2>/dev/null || umount --lazy --internal-only "$target"
    fi
  done < <(findmnt --raw --noheadings --output TARGET | tac)
  reports=$(cat "$scratch"/.reports/* 2>/dev/null) || true
  rm -rf --one-file-system "$scratch"
  [[ -z $reports ]] || die "a sanitizer has reported:"$'\n'"$reports"
}

# expect_equal WHAT ACTUAL EXPECTED
expect_equal() { [[ $2 == "$3" ]] || die "$1: got '$2', expected '$3'"; }

# expect_in WHAT TEXT PART
expect_in() { [[ $2 == *"$3"* ]] || die "$1: '$3' is not in:"$'\n'"$2"; }

# expect_failure STATUS MESSAGE_PART COMMAND...
expect_failure() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  expect_in "${*:3}" "$output" "$2"
  expect_equal "the status of ${*:3}" $status "$1"
}

# install_build PREFIX [OPTION...]. Naming the component spares the manifest of a real install.
install_build() { cmake --install "$build_dir" --component pmfuse --prefix "$@" >/dev/null; }
