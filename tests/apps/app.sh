# The frame of each application's test: `begin`, work, `remount`, verify, `finish`.
#
#   PMFUSE_APPS=long        Runs the longer forms, which take minutes and up to 4 GiB of /dev/shm
#   PMFUSE_APPS_CACHE=MODE  Mounts with that cache mode
# shellcheck shell=bash
# shellcheck source=../support/script.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/script.sh"
PATH=$build_dir/bin:$PATH
export LC_ALL=C GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null
umask 022

# pick QUICK LONG prints the one for the form that is running.
case ${PMFUSE_APPS:-quick} in
  quick) pick() { echo "$1"; } ;;
  long) pick() { echo "$2"; } ;;
  *) die "PMFUSE_APPS is '$PMFUSE_APPS'; it takes quick or long" 2 ;;
esac

needs() {
  local program
  for program; do command -v "$program" >/dev/null || skip "$program is not installed"; done
}
needs_root() { ((EUID == 0)) || skip "only root can $1"; }

# Shows a command's output only if it fails.
quietly() {
  "$@" >"$scratch/output" 2>&1 || die "'$*' failed:"$'\n'"$(tail -n 50 "$scratch/output")"
}

# Runs first when the test ends. A test that starts a server redefines it.
stop_servers() { :; }

# begin POOL_MIB mounts a new pool on $mnt and enters it.
begin() {
  [[ -w /dev/fuse ]] || skip "/dev/fuse is missing or not writable"
  (($(free_shm_mib) > $1)) || skip "/dev/shm has no room for a pool of $1 MiB"
  make_scratch
  chmod 755 "$scratch"
  mnt=$scratch/mnt pool=$(mktemp -p /dev/shm pmfuse-test.XXXXXX)
  trap 'stop_servers || true; cd /; rm -f "$pool"; remove_scratch' EXIT
  mkdir "$mnt"
  quietly mkfs.pmfuse --size "$1M" "$pool"
  mount_pool
  empty_space=$(free_space)
}

mount_pool() {
  quietly pmfuse "$pool" "$mnt" -o "cache=${PMFUSE_APPS_CACHE:-writethrough}"
  cd "$mnt" || die "cannot enter the mount"
}

unmount_and_check() {
  cd /
  fusermount3 -u "$mnt"
  quietly fsck.pmfuse -n "$pool"
}

remount() {
  unmount_and_check
  mount_pool
}

free_space() { stat --file-system --format '%f pages and %d inodes' "$mnt"; }

# Deletes everything. All the space must come back, and without the help of a remount.
finish() {
  cd "$mnt" || die "cannot enter the mount"
  find . -mindepth 1 -delete
  local deadline=$((SECONDS + 30))
  until [[ $(free_space) == "$empty_space" ]] || ((SECONDS > deadline)); do sleep 0.05; done
  expect_equal "the free space after deleting everything" "$(free_space)" "$empty_space"
  unmount_and_check
}

# describe TREE prints all that a faithful copy keeps, but for the content of files.
describe() (
  cd "$1" || exit
  find . -printf '%p %M %U:%G %T@' ! -type d -printf ' %n %s %l' , -printf '\n' | sort
  find . \( -type b -o -type c \) -exec stat --format '%n %t:%T' {} + | sort
  find . -print0 | sort -z | xargs -0 getfattr --no-dereference --dump --match - --encoding hex
)

digest() (cd "$1" && find . -type f -print0 | sort -z | xargs -0r cksum)

# expect_same_trees ORIGINAL COPY
expect_same_trees() {
  local view
  for view in describe digest; do
    $view "$1" >"$scratch/original"
    $view "$2" >"$scratch/copy"
    quietly diff --text "$scratch/original" "$scratch/copy"
  done
}

clone_project() {
  [[ -e $source_dir/.git ]] || skip "$source_dir is not a git repository"
  printf '[safe]\ndirectory = *\n' >"$scratch/gitconfig" # It may belong to another user.
  GIT_CONFIG_GLOBAL=$scratch/gitconfig quietly git clone --no-local "$source_dir" "$1"
}
