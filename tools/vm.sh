#!/usr/bin/env bash
# Usage: tools/vm.sh [OPTION...] [COMMAND [ARGUMENT...]]
#
# Boots a virtual machine with emulated persistent memory and runs COMMAND in it, as root, in this
# checkout, with this build on its PATH. With no COMMAND it gives a shell.
#
# The guest has a devdax /dev/dax0.0, a /dev/pmem1 for ext4-DAX and XFS-DAX, an empty /tmp and
# /mnt, and no network but loopback. It sees the host's files. What it writes to the checkout
# reaches the host; all else is gone when it stops. It inherits CI and the variables PMFUSE_* and
# GTEST_*.
#
#   --kernel WHICH     6.1, which is Debian 12's, or newest: that of Debian's backports
#                      [$PMFUSE_VM_KERNEL, or 6.1]
#   --timeout SECONDS  Stop the guest after this long; 0 for never [1800, or 0 on a terminal]
#   --memory FILE      Keep the guest's memory in FILE, so that both devices outlive it
#   --pm-gib N         The size of each device [1]
#   --virtio-pmem FILE Add FILE, whose size is a multiple of 128 MiB, as a virtio-pmem /dev/pmem2
#   --soft-reserved    Make /dev/dax0.0 of soft-reserved memory, which daxctl can resize, and have
#                      no /dev/pmem1
#   --cpus N           [the host's, up to 8]
#   --two-nodes        Make two NUMA nodes, each with half of the CPUs. The second has both devices
#   --share DIR        Let the guest write to DIR too; may be repeated
#   --tty              Give COMMAND this terminal, as a debugger needs
#   --systemd          Boot systemd, run COMMAND as a service, and shut down in good order
#   --console FILE     Keep the kernel's messages in FILE
#   --no-kvm           Emulate the processor even where KVM works
#   --no-build         Do not bring the programs up to date first
#
# The exit status is COMMAND's, or 124 after a timeout, or 125 if the guest failed. A signal to
# this script kills the guest at once, like a power cut.
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$source_dir/tools/vm/image.sh"

timeout='' memory='' console='' virtio_pmem='' pm_gib=1 cpus=$(($(nproc) < 8 ? $(nproc) : 8))
kernel=${PMFUSE_VM_KERNEL:-6.1} tty=false systemd=false try_kvm=true must_build=true
two_nodes=false soft_reserved=false
shares=("$source_dir")
boot_seconds=300

parse_options() {
  while (($# > 0)); do
    case $1 in
      --timeout | --pm-gib | --cpus)
        [[ ${2:-} =~ ^[1-9][0-9]{0,8}$ || "$1 ${2:-}" == "--timeout 0" ]] ||
          usage_error "$1 needs a positive whole number"
        ;;&
      --memory | --share | --console | --virtio-pmem) [[ -n ${2:-} ]] || usage_error "$1 needs a path" ;;&
      --kernel) kernel=${2:-} && (($# > 1)) && shift ;;
      --timeout) timeout=$2 && shift ;;
      --pm-gib) pm_gib=$2 && shift ;;
      --cpus) cpus=$2 && shift ;;
      --memory) memory=$(realpath -m "$2") && shift ;;
      --console) console=$(realpath -m "$2") && shift ;;
      --virtio-pmem)
        [[ -f $2 && -s $2 ]] || usage_error "$2 is missing or empty; make it with 'truncate -s 256M'"
        virtio_pmem=$(realpath "$2") && shift
        ;;
      --share)
        [[ -d $2 ]] || usage_error "cannot share $2: it is not a directory"
        shares+=("$(realpath "$2")") && shift
        ;;
      --two-nodes) two_nodes=true ;;
      --soft-reserved) soft_reserved=true ;;
      --tty) tty=true ;;
      --systemd) systemd=true ;;
      --no-kvm) try_kvm=false ;;
      --no-build) must_build=false ;;
      -h | --help) print_help && exit ;;
      --) shift && break ;;
      -*) usage_error "there is no option $1" ;;
      *) break ;;
    esac
    shift
  done
  [[ -n $kernel && -n ${suite_of_kernel[$kernel]:-} ]] ||
    usage_error "there is no kernel '$kernel'; choose 6.1 or newest"
  if $two_nodes; then
    [[ -z $memory ]] || usage_error "--two-nodes does not go with --memory; leave one out"
    ((cpus >= 2)) || usage_error "--two-nodes needs --cpus of at least 2"
  fi
  command=("$@")
  if (($# == 0)); then
    command=(bash)
    if [[ -t 0 && -t 1 ]]; then tty=true command=(bash --norc); fi
  fi
  if $tty; then
    [[ -t 0 && -t 1 ]] || usage_error "--tty needs a terminal"
    : "${timeout:=0}"
  fi
  : "${timeout:=1800}"
}

# QEMU puts 3 GiB below the 4 GiB line and the rest above. A gap of ordinary RAM between the two
# devices keeps the kernel from joining them.
memory_gib() { echo $((3 + pm_gib + 1 + pm_gib)); }
memory_map() {
  if $soft_reserved; then
    echo "memmap=${pm_gib}G%4G-1+0xefffffff" # From the E820 type of RAM to that of soft-reserved.
  else
    echo "memmap=${pm_gib}G!4G memmap=${pm_gib}G!$((4 + pm_gib + 1))G"
  fi
}

# Booting overwrites the memory file, so it must be new or one of ours, and have one guest.
claim_memory_file() {
  local bytes=$(($(memory_gib) << 30))
  if [[ -e $memory && ! -f $memory ]] || [[ -s $memory && $(stat -c %s "$memory") != "$bytes" ]]; then
    die "$memory is not the memory of a guest with --pm-gib $pm_gib; name a new file" 125
  fi
  exec {memory_lock}>>"$memory" || die "cannot write to $memory" 125
  flock --wait 5 "$memory_lock" || die "another guest is using $memory" 125
  truncate --size $bytes "$memory"
}

# Tells tools/vm/guest.sh what to do.
write_job() {
  local name merge_output=false terminal_size='' environment=(
    "PATH=$build_dir/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    HOME=/root LANG=C.UTF-8 "TERM=${TERM:-dumb}" 'PS1=pmfuse-vm:\w\$ '
  )
  for name in $(compgen -e); do
    case $name in CI | PMFUSE_* | GTEST_*) environment+=("$name=${!name}") ;; esac
  done
  # Two streams with one destination travel as one, which keeps their order.
  if [[ /proc/$$/fd/1 -ef /proc/$$/fd/2 ]]; then merge_output=true; fi
  if $tty; then terminal_size=$(stty size); fi
  declare -p command environment shares source_dir tty terminal_size merge_output systemd virtio_pmem \
    soft_reserved >"$run_dir/job"
  cp "$source_dir/tools/vm/guest.sh" "$run_dir"
}

# In QEMU's options a comma is written twice.
escape() { printf %s "${1//,/,,}"; }

add_share() { qemu+=(-virtfs "local,mount_tag=$1,path=$(escape "$2"),$share_options${3:-}"); }
share_options=security_model=none,multidevs=remap

add_output_port() {
  : >"$run_dir/$1"
  qemu+=(-chardev "file,id=$1,path=$(escape "$run_dir/$1")"
    -device "virtserialport,chardev=$1,nr=$2")
}

# add_node NUMBER FIRST_CPU LAST_CPU GIB
add_node() {
  qemu+=(-object "memory-backend-ram,id=node$1,size=$4G" -numa "node,cpus=$2-$3,memdev=node$1")
}

compose_qemu_command() {
  local index kernel_options
  kernel_options="console=ttyS0 quiet panic=-1 oops=panic nokaslr $(memory_map)"
  qemu=("${bare_qemu[@]}" -smp "$cpus" -m "$(memory_gib)G")
  if [[ -n $virtio_pmem ]]; then
    local bytes
    bytes=$(stat -c %s "$virtio_pmem")
    qemu[-1]+=",maxmem=$(($(memory_gib) + (bytes >> 30) + 1))G"
    qemu+=(-object "memory-backend-file,id=file,size=$bytes,share=on,mem-path=$(escape "$virtio_pmem")"
      -device "virtio-pmem-pci,memdev=file")
  fi
  if $two_nodes; then
    # A socket for each CPU, since Linux warns of a cache that two nodes share.
    qemu+=(-smp "sockets=$cpus")
    add_node 0 0 $((cpus / 2 - 1)) 3
    add_node 1 $((cpus / 2)) $((cpus - 1)) $(($(memory_gib) - 3))
  fi
  if $try_kvm && kvm_works; then
    qemu+=(-accel kvm -cpu host)
  else
    # With a thread for each processor, one can run stale code while another patches it, and the
    # newest kernel then panics now and then as it boots.
    local threads=multi
    if [[ $kernel == newest ]]; then threads=single; fi
    qemu+=(-accel "tcg,thread=$threads" -cpu max)
    # An emulated processor does not speculate, and a busy host makes its timer look broken.
    kernel_options+=" mitigations=off no_timer_check cryptomgr.notests"
  fi
  qemu+=(-append "$kernel_options" -device virtio-rng-pci -device virtio-serial-pci
    -chardev "file,id=console,path=$(escape "$console")" -serial chardev:console)
  if [[ -n $memory ]]; then
    qemu+=(-machine memory-backend=ram -object
      "memory-backend-file,id=ram,size=$(memory_gib)G,share=on,mem-path=$(escape "$memory")")
  fi

  add_share root / ,readonly=on
  add_share run "$run_dir"
  add_share modules "$image_dir/lib/modules" ,readonly=on
  for index in "${!shares[@]}"; do add_share "share$index" "${shares[index]}"; done

  # Output goes to files, which never make the guest wait, so none is in flight when it stops.
  add_output_port stdout 1
  add_output_port stderr 2
  qemu+=(-chardev "stdio,id=stdin,signal=off")
  if $tty; then
    qemu+=(-device "virtconsole,chardev=stdin,nr=0")
  else
    qemu+=(-device "virtserialport,chardev=stdin,nr=3")
  fi
}

# Runs a command in the background. It dies with this script, however that ends.
spawn() { setpriv --pdeathsig KILL "$@" <&0 & }

start_guest() {
  if $tty; then
    terminal_state=$(stty -g)
    spawn "${qemu[@]}" 2>"$run_dir/qemu.log"
    qemu_pid=$!
    return
  fi
  # QEMU changes the mode of its stdin, so it gets a pipe of its own.
  local input=/dev/null
  if [[ ! -t 0 && -e /dev/stdin ]]; then
    input=$run_dir/stdin
    mkfifo "$input"
    setpriv --pdeathsig KILL cat <&0 >"$input" 2>/dev/null &
  fi
  spawn "${qemu[@]}" <"$input" >/dev/null 2>"$run_dir/qemu.log"
  qemu_pid=$!
  local follow=(tail --bytes +1 --follow --sleep-interval 0.1 --pid "$qemu_pid")
  spawn "${follow[@]}" "$run_dir/stdout"
  relays=($!)
  spawn "${follow[@]}" "$run_dir/stderr" >&2
  relays+=($!)
}

is_running() { kill -0 "$1" 2>/dev/null; }

stop_guest() {
  [[ -n $qemu_pid ]] || return 0
  {
    kill -KILL "$qemu_pid" || true
    wait "$qemu_pid" "${relays[@]}" || true
  } 2>/dev/null
  qemu_pid=''
  if [[ -n $terminal_state ]]; then stty "$terminal_state"; fi
}

guest_failed() {
  stop_guest
  # A panic's backtrace would push out the message that explains it.
  sed '/Kernel panic/q' "$run_dir/qemu.log" "$console" | tail --lines 30 >&2 || true
  die "$1" 125
}

wait_for_guest() {
  SECONDS=0
  while is_running "$qemu_pid"; do
    if ((timeout > 0 && SECONDS >= timeout)); then
      stop_guest
      die "stopped the guest after $timeout s; --timeout allows more" 124
    elif ((SECONDS >= boot_seconds)) && [[ ! -e $run_dir/booted ]]; then
      guest_failed "the guest did not boot within $boot_seconds s"
    elif ! $tty && ! is_running "${relays[0]}" && is_running "$qemu_pid"; then
      exit 141 # Nobody reads the output any more: end as SIGPIPE would.
    fi
    sleep 0.1
  done
  stop_guest
}

parse_options "$@"
[[ $(uname -m) == x86_64 ]] || die "the guest runs the host's programs, so it needs x86-64" 125
"$source_dir/tools/install-deps.sh" --vm || exit 125

qemu_pid='' terminal_state='' relays=()
run_dir=$(mktemp -d -t pmfuse-vm.XXXXXX)
trap 'stop_guest; rm -rf "$run_dir"' EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
: "${console:=$run_dir/console.log}"

if $must_build; then
  if [[ ! -d $build_dir/bin ]]; then say "building pmfuse in $build_dir"; fi
  (build_programs programs) </dev/null 2>"$run_dir/build.log" ||
    die "the build failed:"$'\n'"$(tail -n 40 "$run_dir/build.log")" 125
fi
if [[ -d $build_dir && $build_dir != "$source_dir"/* ]]; then shares+=("$build_dir"); fi
if [[ -n $memory ]]; then claim_memory_file; fi
prepare_image </dev/null
write_job
compose_qemu_command
start_guest
wait_for_guest
[[ -s $run_dir/status ]] || guest_failed "the guest stopped before the command ended"
exit "$(<"$run_dir/status")"
