#!/usr/bin/env bash
# Usage: tools/test.sh [--vm [--quick] [--kernel WHICH] | --install | --browser] [CTEST_ARGUMENT...]
#
# Installs the packages that the tests need, builds, and runs the tests through CTest.
#
#   --vm       Run the suites that use a pool on a real /dev/dax0.0, in tools/vm.sh; then the tests
#              that need a machine of their own: a power cut, NFS, and a systemd shutdown. All run
#              on Linux 6.1 and again on Debian's newest kernel
#   --quick    With --vm, run only the cases in tests/vm/quick*.txt on the device, and share all
#              tests out between the kernels
#   --kernel   With --vm, use only this kernel: 6.1 or newest
#   --install  Install from the .deb and from a fresh clone, and mount with each. Needs root, and
#              changes nothing outside a private mount namespace
#   --browser  Step through a page of `pmfusectl explain` in Chromium
#
# Other arguments go to CTest: '-L engine' picks a suite, and '-R Rename' picks tests by name.
set -euo pipefail
source "$(dirname "$0")/common.sh"

mode=host quick=false only_kernel='' arguments=()
while (($# > 0)); do
  case $1 in
    -h | --help) print_help && exit ;;
    --vm | --install | --browser)
      [[ $mode == host ]] || usage_error "choose one of --vm, --install and --browser"
      mode=${1#--}
      ;;
    --quick) quick=true ;;
    --kernel)
      [[ ${2:-} == 6.1 || ${2:-} == newest ]] || usage_error "--kernel takes 6.1 or newest"
      only_kernel=$2 && shift
      ;;
    *) arguments+=("$1") ;;
  esac
  shift
done
if [[ $mode != vm && ($quick == true || -n $only_kernel) ]]; then
  usage_error "--quick and --kernel go with --vm"
fi

ctest=(ctest --test-dir "$build_dir" --output-on-failure --no-tests=error)

# Tests make their own pools, so they can run side by side, unless they share one device or
# /dev/shm has no room for a gigabyte each. Many mostly wait, for an unmount or a timer, so there
# are more of them than cores.
job_count() {
  local jobs=$(($(free_shm_mib) / 1024)) most=$(($(nproc) + 2))
  if [[ -n ${PMFUSE_TEST_DEVICE:-} ]] || ((jobs < 1)); then jobs=1; fi
  echo "${CTEST_PARALLEL_LEVEL:-$((jobs < most ? jobs : most))}"
}

# Joins the lines of lists in tests/vm into one regular expression.
any_of() { (cd "$source_dir/tests/vm" && grep -hv '^\(#\|$\)' "$@") | paste -s -d '|'; }

# quick_cases KERNEL
quick_cases() {
  if [[ -n $only_kernel ]]; then
    any_of quick.txt quick-newest.txt
  elif [[ $1 == newest ]]; then
    any_of quick-newest.txt
  else
    any_of quick.txt
  fi
}

selects_any() { [[ $("${ctest[@]}" "$@" --show-only) != *"Total Tests: 0"* ]]; }

test_in_vm() {
  local kernel on_device machines=(-C vm -L '^vm$') status=0 ran=false
  for kernel in ${only_kernel:-6.1 newest}; do
    on_device=(-L "^($(any_of suites.txt))\$")
    if $quick; then on_device+=(-R "$(quick_cases "$kernel")"); fi
    on_device+=("${arguments[@]}")
    # This also lists each suite's tests, which would be slow in the guest.
    selects_any "${on_device[@]}" || continue
    say "on the device, with the kernel '$kernel'"
    # On an emulated processor each kill of a client takes about a second.
    PMFUSE_TEST_DEVICE=/dev/dax0.0 PMFUSE_CLIENT_KILLS=${PMFUSE_CLIENT_KILLS:-100} \
      "$source_dir/tools/vm.sh" --no-build --kernel "$kernel" --timeout 7200 \
      "${ctest[@]}" "${on_device[@]}" --parallel 1 </dev/null || status=$?
    ran=true
  done
  if [[ -n $only_kernel ]]; then
    machines+=(-L "^kernel-$only_kernel\$")
  elif $quick; then
    machines+=(-LE '^repeat$')
  fi
  machines+=("${arguments[@]}")
  if selects_any "${machines[@]}"; then
    "${ctest[@]}" --parallel 2 "${machines[@]}" || status=$?
    ran=true
  fi
  $ran || die "no test matches '${arguments[*]}'"
  return $status
}

case $mode in
  host) "$source_dir/tools/install-deps.sh" --test --apps ;;
  install) "$source_dir/tools/install-deps.sh" --test --package ;;
  browser) "$source_dir/tools/install-deps.sh" --test --browser ;;
  vm) "$source_dir/tools/install-deps.sh" --test --vm --vm-test ;;
esac
configure -DPMFUSE_BUILD_TESTS=ON
case $mode in
  install) build programs ;;
  browser) build pmfusectl ;;
  *) build all ;;
esac
case $mode in
  host) "${ctest[@]}" --parallel "$(job_count)" "${arguments[@]}" ;;
  install) "${ctest[@]}" --parallel 2 -C install -L '^install$' "${arguments[@]}" ;;
  browser) "${ctest[@]}" -C browser -L '^browser$' "${arguments[@]}" ;;
  vm) test_in_vm ;;
esac
