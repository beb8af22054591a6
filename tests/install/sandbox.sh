# Lets a test install into the system and leave nothing there.
# shellcheck shell=bash disable=SC2154

overlay() {
  mkdir -p "$scratch"/{upper,work}"$1"
  mount -t overlay -o "lowerdir=$1,upperdir=$scratch/upper$1,workdir=$scratch/work$1" overlay "$1"
}

# Runs the calling script again in private mount and process namespaces, in which the system's
# folders are overlays in memory. Whatever it mounts or starts ends with it.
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
