#!/usr/bin/env bash
# tools/vm.sh itself: it carries a command in, and its output and status out.
# shellcheck disable=SC2016
source "$(dirname "$0")/../support/script.sh"
make_scratch
vm=("$source_dir/tools/vm.sh" --no-build --timeout 400)

head -c 300000 /dev/urandom >"$scratch/input"
mkdir "$scratch/a share, oddly named"
arguments=('two words' '' "it's" $'two\nlines' '"$HOME",*' --timeout)
status=0
"${vm[@]}" --share "$scratch/a share, oddly named" bash -ec '
  test -c /dev/dax0.0
  mkfs.ext4 -q -b 4096 /dev/pmem1
  mount -o dax=always /dev/pmem1 /mnt
  tee /mnt/file /tmp/file
  printf "[%s]" "$PWD" "$@" >/dev/stderr
  cp /mnt/file "$0/copy"
  uname -r >"$0/release"
  sleep 1000 &
  exit 42' "$scratch/a share, oddly named" "${arguments[@]}" \
  <"$scratch/input" >"$scratch/stdout" 2>"$scratch/stderr" || status=$?
expect_equal stderr "$(<"$scratch/stderr")" "$(printf '[%s]' "$source_dir" "${arguments[@]}")"
expect_equal status $status 42
cmp "$scratch/input" "$scratch/stdout"
cmp "$scratch/input" "$scratch/a share, oddly named/copy"
release=$(<"$scratch/a share, oddly named/release")
[[ $release == 6.1.* ]] && booted=6.1 || booted=newest
expect_equal "the kernel that is $release" "$booted" "${PMFUSE_VM_KERNEL:-6.1}"

expect_failure 124 "stopped the guest after 1 s" "${vm[@]}" --timeout 1 sleep 1000 </dev/null
expect_failure 125 "name a new file" "${vm[@]}" --memory "$scratch/input" true
expect_failure 2 "needs a positive whole number" "${vm[@]}" --cpus many true
expect_failure 2 "at least 2" "${vm[@]}" --two-nodes --cpus 1 true
expect_failure 2 "does not go with" "${vm[@]}" --two-nodes --memory "$scratch/memory" true
expect_failure 2 "choose 6.1 or newest" "${vm[@]}" --kernel 5.4 true
