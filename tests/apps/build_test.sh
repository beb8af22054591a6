#!/usr/bin/env bash
# This repository is cloned and built on the mount: one library, or in the long form everything.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs git cmake ninja
begin "$(pick 256 4096)"
target=$(pick pmfuse_base all)

clone_project project
quietly cmake -S project -B project/build -G Ninja -DPMFUSE_BUILD_TESTS="$(pick OFF ON)"
quietly cmake --build project/build --parallel "$(nproc)" --target "$target"
before=$(digest project)

remount
[[ $(digest project) == "$before" ]] || die "the tree changed over the remount"
expect_in "a second build" "$(cmake --build project/build --target "$target")" "no work to do"
if [[ $target == all ]]; then quietly project/build/tests/bin/engine_test; fi
finish
