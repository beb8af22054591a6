#!/usr/bin/env bash
# Usage: docker/run-without-docker.sh [--base DIR] [readme] [dockerfile]
#
# Checks that the committed tree works on a fresh Debian 12, without a Docker engine. Each part
# runs in its own throw-away layer over a minimal root from debootstrap. Needs root.
#
#   readme      The README's two commands
#   dockerfile  The steps of docker/Dockerfile, then the commands of docker/README.md's file pool
#               and test lines
#   --base DIR  Where the minimal root is kept; made if missing [in ~/.cache/pmfuse]
set -euo pipefail
source "$(dirname "$0")/../tools/common.sh"

base=$cache_dir/debian-12 parts=()
while (($# > 0)); do
  case $1 in
    -h | --help) print_help && exit ;;
    --base) base=$(realpath -m "${2:?--base needs a folder}") && shift ;;
    readme | dockerfile) parts+=("$1") ;;
    *) usage_error "there is no part or option '$1'" ;;
  esac
  shift
done
((${#parts[@]} > 0)) || parts=(readme dockerfile)
((EUID == 0)) || die "debootstrap and chroot need root"

# inside COMMAND runs a shell command in the root, with the few devices that a container gets.
# Its mounts and processes end with it. `with_fuse` stands for the README's `docker run` flags.
inside() {
  printf '\n==== %s\n' "$1"
  # shellcheck disable=SC2016
  unshare --mount --pid --fork --kill-child bash -ec '
    cd "$1"
    mount -t overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root root
    cd root
    mount -t proc proc proc
    mount -t sysfs -o ro sys sys
    mount -t tmpfs -o mode=755 dev dev
    cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
    mount --mkdir -t devpts -o newinstance,ptmxmode=666 pts dev/pts
    ln -s pts/ptmx dev/ptmx
    if $3; then shm=4g && mknod -m 666 dev/fuse c 10 229; else shm=64m; fi
    mount --mkdir -t tmpfs -o size=$shm shm dev/shm
    cp --remove-destination /etc/resolv.conf /etc/hosts etc
    ln -sf /proc/mounts etc/mtab
    mkdir -p ".$4"
    tar -x -C ".$4" -f "$1/copy.tar"
    pivot_root . mnt && cd / && umount --lazy /mnt && cd "$4"
    exec env -i HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
      bash -ec "$5; exit"
  ' - "$layer" "$base" "$with_fuse" "$workdir" "$1" </dev/null
  tar -c -f "$layer/copy.tar" --files-from /dev/null
}

# copy DESTINATION [PATH...] puts committed files there at the next `inside`.
copy() {
  local path staging=$layer/staging/$1
  mkdir -p "$staging"
  git clone --quiet "file://$source_dir" "$layer/tree"
  for path in "${@:2}"; do cp -a "$layer/tree/$path" "$staging"; done
  tar -c -f "$layer/copy.tar" -C "$layer/staging" .
  rm -rf "$layer/staging" "$layer/tree"
}

run_readme() {
  workdir=/root/pmfuse with_fuse=true
  copy . .
  inside 'tools/quickstart.sh; fusermount3 -u /tmp/pmfuse'
  inside tools/test.sh
}

run_dockerfile() {
  local instruction rest words
  workdir=/ with_fuse=false
  while read -r instruction rest; do
    case $instruction in
      '' | '#'* | CMD) ;;
      FROM) [[ $rest == debian:12 ]] || die "the base here is Debian 12, not $rest" ;;
      WORKDIR) workdir=$rest ;;
      COPY)
        read -ra words <<<"$rest"
        copy "${words[-1]}" "${words[@]::${#words[@]}-1}"
        ;;
      RUN) inside "$rest" ;;
      *) die "this script does not know the instruction $instruction" ;;
    esac
  done <"$source_dir/docker/Dockerfile"
  with_fuse=true
  inside 'mount -t pmfuse /dev/shm/pool /mnt -o size=1G; cp -a /usr/include /mnt; umount /mnt;
          fsck.pmfuse -n /dev/shm/pool'
  inside tools/test.sh
}

if [[ ! -d $base ]]; then
  command -v debootstrap >/dev/null || die "install debootstrap first"
  mkdir -p "${base%/*}"
  debootstrap --variant=minbase bookworm "$base.partial"
  mv "$base.partial" "$base"
fi
layers=$(mktemp -d -p /var/tmp pmfuse-root.XXXXXX)
trap 'rm -rf --one-file-system "$layers"' EXIT
for part in "${parts[@]}"; do
  layer=$layers/$part
  mkdir -p "$layer"/{upper,work,root}
  "run_$part"
done
say "passed: ${parts[*]}, in $SECONDS s"
