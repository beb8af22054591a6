#!/bin/bash
# The guest's side of tools/vm.sh. `boot`, as process 1, sets up the machine and its devices.
# `run` runs the job's command. /run/vm is a folder shared with the host.
# shellcheck disable=SC2154
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
# shellcheck source=/dev/null
source /run/vm/job

mount_9p() { mount --mkdir -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,cache=$3" "$1" "$2"; }

mount_file_systems() {
  local index cache=loose
  mount --mkdir -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
  mount --mkdir -t tmpfs -o size=90% shm /dev/shm
  mount -t tmpfs -o size=90% tmp /tmp
  mount --mkdir -t tmpfs -o mode=755 mnt /mnt
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
  mount_9p modules /lib/modules loose
  # Someone at a terminal may edit and build on the host meanwhile.
  if $tty; then cache=mmap; fi
  for index in "${!shares[@]}"; do mount_9p "share$index" "${shares[index]}" $cache; done
  # The host's settings do not describe this machine.
  rm -rf /etc/modprobe.d /etc/fstab /etc/exports /etc/exports.d
  touch /etc/fstab /etc/exports
}

wait_for_path() {
  local tries
  for ((tries = 0; tries < 600; tries++)); do
    [[ ! -e $1 ]] || return 0
    sleep 0.05
  done
  echo "$1 did not appear" >&2
  return 1
}

set_up_soft_reserved() {
  modprobe dax_hmem
  wait_for_path /sys/bus/dax/devices/dax0.0
  # Newer kernels leave it to the driver that would make it RAM.
  [[ -e /sys/bus/dax/devices/dax0.0/driver ]] || daxctl enable-device dax0.0 &>/dev/null
}

set_up_namespaces() {
  modprobe --all dax_pmem nd_pmem nd_e820
  wait_for_path /dev/pmem1
  # Memory from an earlier boot says that it is devdax already.
  cat /sys/bus/nd/devices/ndbus0/wait_probe >/dev/null
  if [[ -e /dev/pmem0 ]]; then
    ndctl create-namespace --force --reconfig namespace0.0 --mode devdax >/dev/null
  fi
}

set_up_devices() {
  modprobe --all fuse loop device_dax
  chmod 666 /dev/fuse
  if $soft_reserved; then set_up_soft_reserved; else set_up_namespaces; fi
  wait_for_path /dev/dax0.0
  if [[ -n $virtio_pmem ]]; then
    modprobe virtio_pmem
    cat /sys/bus/nd/devices/ndbus1/wait_probe >/dev/null
  fi
  busybox ip link set lo up
  rm -f /etc/hostname
  echo pmfuse-vm | tee /etc/hostname >/proc/sys/kernel/hostname
}

run_command() {
  local status=0 in_job=(env --ignore-environment --default-signal "${environment[@]}")
  cd "$source_dir"
  if $tty; then
    stty -F /dev/hvc0 rows "${terminal_size% *}" columns "${terminal_size#* }"
    setsid --ctty --wait "${in_job[@]}" "${command[@]}" <>/dev/hvc0 >&0 2>&0 || status=$?
  else
    # A port can be opened only once, so the command gets pipes: it may then open /dev/stdout.
    local ports=(/dev/vport*p1) stderr=4
    local port=${ports[0]%1}
    if $merge_output; then stderr=3; fi
    exec 3> >(exec cat >"${port}1")
    relays=($!)
    exec 4> >(exec cat >"${port}2" 3>&-)
    relays+=($!)
    setsid --wait "${in_job[@]}" "${command[@]}" < <(exec cat "${port}3" 3>&- 4>&-) \
      >&3 2>&$stderr 3>&- 4>&- || status=$?
    exec 3>&- 4>&-
  fi
  echo $status >/run/vm/status
}

# Gives the relays time to pass on what is in the pipes, which a stray process may hold open.
drain_output() {
  local tries
  for ((tries = 0; tries < 40; tries++)); do
    kill -0 "${relays[@]}" 2>/dev/null || break
    sleep 0.05
  done
}

# Lets each daemon that the command left behind finish persisting.
stop_daemons() {
  local pids
  pids=$(busybox pidof pmfuse) || return 0
  for pid in $pids; do
    kill "$pid" && timeout 60 tail --follow --sleep-interval 0.05 --pid "$pid" /dev/null
  done
}

# Only udev and the job start: none of the host's services, and none of the usual early boot,
# which is slow under emulation.
boot_systemd() {
  rm -rf /etc/systemd/system /etc/init.d /etc/rc?.d /etc/crypttab /.dockerenv
  mkdir /etc/systemd/system
  cat >/etc/systemd/system/job.service <<END
[Unit]
DefaultDependencies=no
Wants=systemd-udevd.service
After=systemd-udevd.service
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/bin/bash /run/vm/guest.sh run
ExecStopPost=/bin/sync
StandardOutput=append:/dev/console
END
  exec /lib/systemd/systemd --unit=job.service --show-status=true
}

relays=()
case ${1:-} in
  boot)
    (($$ == 1))
    mount_file_systems
    set_up_devices
    : >/run/vm/booted
    if $systemd; then boot_systemd; fi
    run_command
    stop_daemons || true
    drain_output
    sync
    busybox poweroff -f
    ;;
  run)
    run_command
    drain_output
    ;;
esac
