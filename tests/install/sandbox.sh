# Lets a test install into the system and leave nothing there.
# shellcheck shell=bash disable=SC2154

overlay() {
  mkdir -p "$scratch"/{upper,work}"$1"
  mount -t overlay -o "lowerdir=$1,upperdir=$scratch/upper$1,workdir=$scratch/work$1" overlay "$1"
}

# The package restarts the mounts that it sees, and a copy of a mount keeps its daemon from ending.
# These are only this namespace's copies. No helper runs, and the host's table of options is spared.
forget_host_mounts() {
  local round targets target
  for ((round = 0; round < 8; round++)); do # A mount may lie under another.
    targets=$(findmnt --raw --noheadings --types fuse.pmfuse --output TARGET | tac) || return 0
    while read -r target; do
      target=$(printf %b. "$target")
      umount --lazy --internal-only --no-mtab --no-canonicalize "${target%.}" 2>/dev/null || true
    done <<<"$targets"
  done
  die "the sandbox cannot get rid of the host's mounts:"$'\n'"$targets"
}

# Runs the calling script again in private mount and process namespaces, in which the system's
# folders are overlays in memory. It sees no other mount of pmfuse, and whatever it mounts or starts
# ends with it.
enter_sandbox() {
  if (($$ != 1)); then
    [[ -w /dev/fuse ]] || skip "there is no usable /dev/fuse"
    unshare --mount true 2>/dev/null || skip "a private mount namespace needs root"
    make_scratch
    local status=0
    PMFUSE_SANDBOX=$scratch unshare --mount --pid --fork --kill-child --mount-proc "$0" || status=$?
    exit $status
  fi
  scratch=$PMFUSE_SANDBOX
  forget_host_mounts
  mount -t tmpfs -o mode=755 scratch "$scratch"
  local folder
  for folder in /etc /usr /var/{cache,lib,log} /sbin /lib; do
    [[ -L $folder ]] || overlay "$folder"
  done
  mount -t tmpfs -o mode=755 run /run
  mountpoint -q /sys/fs/fuse/connections || mount -t fusectl fusectl /sys/fs/fuse/connections
  cd "$scratch" || exit
  PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
}
