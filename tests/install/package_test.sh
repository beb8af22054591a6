#!/usr/bin/env bash
# Makes the .deb, installs it with dpkg, uses it with the build out of sight, installs it again
# under running mounts, and removes it.
source "$(dirname "$0")/../support/script.sh"
source "$source_dir/tests/install/sandbox.sh"
source "$source_dir/tests/install/installed.sh"
source "$source_dir/tests/install/upgrade.sh"
enter_sandbox

overlay "$build_dir" # CPack would overwrite the manifest of a real install.
cpack --config "$build_dir/CPackConfig.cmake" -B "$scratch/package" >/dev/null
mount -t tmpfs hidden "$build_dir"
rm -f /var/lib/man-db/auto-update # It would index every page of the system.
dpkg --install package/pmfuse_*.deb

say "the package depends on the owner of each library that it needs"
depends=", $(dpkg-query -W -f '${Depends}' pmfuse | sed 's/ ([^)]*)//g'),"
expect_in Depends "$depends" ", fuse3,"
libraries=$(dpkg -L pmfuse | { xargs objdump -p 2>/dev/null || true; } |
  awk '$1 == "NEEDED" && $2 !~ /^libpmfuse/ { print $2 }' | sort -u)
expect_in "the libraries" "$libraries" libpmem2
for library in $libraries; do
  owner=$(dpkg -S "*/$(cc -print-multiarch)/$library" | head -n 1)
  expect_in "Depends, for $library" "$depends" ", ${owner%%:*},"
done

check_install /usr
check_upgrade "$scratch"/package/pmfuse_*.deb

dpkg --purge pmfuse
expect_equal "what is left" "$(find upper/usr -name '*pmfuse*' ! -type c)" ""
