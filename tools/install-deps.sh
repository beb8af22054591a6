#!/usr/bin/env bash
# Usage: tools/install-deps.sh [--list] [GROUP...]
#
# Installs the Debian packages that pmfuse needs, through sudo unless run by root. When they are
# all there it does nothing, and needs no network. No server that it installs is left running.
#
#   --build        Build and run the programs. Always included.
#   --test         tools/test.sh
#   --apps         Real applications as tests
#   --browser      tools/test.sh --browser
#   --conformance  tools/conformance.sh
#   --fuzz         tools/fuzz.sh, and building with Clang
#   --lint         tools/lint.sh
#   --package      The .deb, and the tests of installing
#   --vm           tools/vm.sh
#   --vm-test      tools/test.sh --vm
#   --bench        bench/run
#   --all          All of these
#   --rust         A recent Rust in place of Debian's usual one, if tools/conformance.sh needs it
#
#   --list         Print the packages' names and install nothing
set -euo pipefail
source "$(dirname "$0")/common.sh"

declare -A groups=(
  [build]="g++ cmake ninja-build pkgconf fuse3 libfuse3-dev libpmem2-dev libblkid-dev libabsl-dev
           libcli11-dev libexpected-dev libfmt-dev libxxhash-dev nlohmann-json3-dev scdoc"
  [test]="libgtest-dev libgmock-dev libpmemobj-dev acl attr e2fsprogs fio git
          procps python3 python3-matplotlib rsync sqlite3 xz-utils"
  [apps]="dbench postgresql postmark rocksdb-tools stress-ng"
  [browser]="chromium"
  [conformance]="acl ca-certificates e2fsprogs libacl1-dev"
  [rust]="cargo-web"
  [fuzz]="clang libclang-rt-dev"
  [lint]="ca-certificates clang-format clang-tidy git mypy python3-venv shellcheck"
  [package]="bash-completion ccache dpkg-dev file git man-db"
  [vm]="busybox-static cpio daxctl e2fsprogs kmod ndctl qemu-system-x86 xfsprogs xz-utils"
  [vm-test]="netbase nfs-kernel-server systemd udev"
  [bench]="bindfs e2fsprogs fio libpmemobj-dev postmark python3 python3-matplotlib rocksdb-tools
           sqlite3 xfsprogs"
)
# The tests start these servers themselves, so the system should not.
declare -A units_of=(
  [postgresql]="postgresql.service"
  [nfs-kernel-server]="nfs-server.service nfs-blkmap.service"
  [rpcbind]="rpcbind.service rpcbind.socket"
)
ruff_version=0.17.8 # Debian 12 has no ruff.

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

apt_install() {
  local policy=/usr/sbin/policy-rc.d server units=()
  for server in "${!units_of[@]}"; do
    is_installed "$server" || read -ra units <<<"${units[*]} ${units_of[$server]}"
  done
  # Debian's way to tell packages not to start their services.
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
  fi

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  as_root "${apt[@]}" update || say "some package lists could not be fetched; trying without them"
  as_root "${apt[@]}" install --yes --no-install-recommends -o Dpkg::Use-Pty=0 "$@" >/dev/null

  local unit
  for unit in "${units[@]}"; do
    if [[ -e /lib/systemd/system/$unit ]] && command -v systemctl >/dev/null; then
      as_root systemctl --quiet disable "$unit" 2>/dev/null || say "could not disable $unit"
    fi
  done
}

install_ruff() {
  local venv=$cache_dir/ruff
  [[ $("$venv/bin/ruff" --version 2>/dev/null) != "ruff $ruff_version" ]] || return 0
  say "installing ruff $ruff_version in $venv"
  /usr/bin/python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "ruff==$ruff_version" >&2
}

chosen=(build)
list_only=false
for argument; do
  case $argument in
    -h | --help) print_help && exit ;;
    --list) list_only=true ;;
    --all) mapfile -t -O ${#chosen[@]} chosen < <(printf '%s\n' "${!groups[@]}" | grep -vx rust) ;;
    --?*) [[ -v groups[${argument#--}] ]] && chosen+=("${argument#--}") && continue ;&
    *) usage_error "there is no group '$argument'" ;;
  esac
done
mapfile -t packages < <(
  for group in "${chosen[@]}"; do tr -s ' ' '\n' <<<"${groups[$group]}"; done | sort -u
)

if $list_only; then
  printf '%s\n' "${packages[@]}"
  exit
fi
if ! command -v apt-get >/dev/null; then
  say "this system has no apt-get; going on as if it had its equivalents of: ${packages[*]}"
  exit
fi

mapfile -t missing < <(
  dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u |
    comm -13 - <(printf '%s\n' "${packages[@]}")
)
if ((${#missing[@]} > 0)); then
  say "installing ${missing[*]}"
  apt_install "${missing[@]}" </dev/null
fi
if [[ " ${chosen[*]} " == *" lint "* ]]; then install_ruff; fi
