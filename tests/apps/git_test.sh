#!/usr/bin/env bash
# git clones this repository, rewrites and repacks it, and finds it sound.
set -euo pipefail
# shellcheck source=app.sh
source "$(dirname "$0")/app.sh"
needs git
begin 256
export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.invalid

clone_project project
cd project
for round in $(seq "$(pick 3 60)"); do
  git ls-files -z '*.h' | xargs -0 sed -i "1i // $round"
  git commit --quiet --all --message "Round $round"
done
git checkout --quiet HEAD~2
git checkout --quiet -
git gc --quiet "$(pick --no-aggressive --aggressive)" --prune=now
git clone --quiet . ../linked
head=$(git rev-parse HEAD)

remount
for clone in project linked; do
  quietly git -C $clone fsck --full --strict
  expect_equal "the head of $clone" "$(git -C $clone rev-parse HEAD)" "$head"
  rm $clone/.git/index # Makes git read every file.
  git -C $clone reset --quiet
  expect_equal "the changes in $clone" "$(git -C $clone status --porcelain)" ""
done
finish
