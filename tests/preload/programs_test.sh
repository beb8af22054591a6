#!/usr/bin/env bash
# Usage: programs_test.sh PROGRAM
#
# Runs a real program in two plain directories, once through the mount and once under the preload
# library. It must print the same and leave the same tree, and its calls must have gone direct.
# PMFUSE_APPS=long selects the longer forms.
set -euo pipefail
# shellcheck source=../apps/app.sh
source "$(dirname "$0")/../apps/app.sh"
# shellcheck source=workloads.sh
source "$(dirname "$0")/workloads.sh"

# expect_direct KIND LEAST
expect_direct() {
  local calls
  calls=$(sed -n "/^direct calls/,/^calls left/ s/^  $1  *//p" "$scratch/stats")
  ((${calls:-0} >= $2)) || die "fewer than $2 calls to $1 went direct:"$'\n'"$(<"$scratch/stats")"
}

shape() (cd "$1" && find . -printf '%p %M %U:%G' ! -type d -printf ' %n %s %l' , -printf '\n' | sort)

# compare runs `workload` both ways, in a shell of its own.
compare() {
  local way run=() script view
  script="$(declare -p source_dir cache_dir scratch; declare -f pick "workload_$program")
    workload_$program 2>&1"
  for way in plain preloaded; do
    mkdir "$mnt/$way"
    (cd "$mnt/$way" && "${run[@]}" bash -euo pipefail -c "$script") >"$scratch/$way" 2>"$scratch/stats" ||
      die "$program failed when $way:"$'\n'"$(tail -n 50 "$scratch/$way" "$scratch/stats")"
    run=(pmfusectl run --stats --eager --)
  done
  [[ -s $scratch/plain ]] || die "$program printed nothing to compare"
  quietly diff --text "$scratch"/{plain,preloaded}

  remount
  for view in shape digest; do quietly diff --text <($view plain) <($view preloaded); done
  unmount_and_check
  cat "$scratch/stats"
}

program=${1:?which program}
case $program in
  bash) direct=(open 10 stat 5 list 2) ;;
  coreutils) direct=(read 20 write 5 stat 100 list 10 'change a name' 50 'change attributes' 20) ;;
  tar) needs tar && direct=(read 30 write 30 'change attributes' 30) ;;
  git) needs git && direct=(write 30 stat 100 'change a name' 30) ;;
  python) needs python3 && direct=(read 20 write 20 list 4) ;;
  sqlite) needs sqlite3 && direct=(write 500 sync 100) ;;
  db_bench) needs db_bench ldb && direct=(write 1000 sync 100) ;;
  postmark) needs postmark && direct=(open 500 read 100 write 300 'change a name' 200) ;;
  fio) needs fio && direct=(read 500 write 500) ;;
  fsx)
    PATH=$PATH:$cache_dir/conformance/bin
    command -v fsx >/dev/null || die "skipped: tools/conformance.sh builds fsx, and runs this" 77
    direct=(read 150 write 150)
    ;;
  *) die "there is no workload '$program'" 2 ;;
esac

begin "$(pick 256 3072)"
compare
for ((i = 0; i < ${#direct[@]}; i += 2)); do expect_direct "${direct[@]:i:2}"; done
