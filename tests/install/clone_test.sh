#!/usr/bin/env bash
# Clones the last commit from a git URL, builds and installs it as docs/installing.md says, removes
# the clone, uses what was installed, and uninstalls it.
source "$(dirname "$0")/../support/script.sh"
source "$source_dir/tests/install/sandbox.sh"
source "$source_dir/tests/install/installed.sh"
[[ -e $source_dir/.git ]] || skip "this is not a git checkout"
enter_sandbox

git config --system --add safe.directory '*' # Under sudo the checkout is another user's.
git clone --quiet "file://$source_dir" clone
(
  # With the same flags as the build under test, the compiler cache has every file.
  build_dir=$scratch/clone/build source_dir=$scratch/clone
  export CCACHE_BASEDIR=$source_dir
  configure -DPMFUSE_BUILD_TESTS=OFF
  build all 2>build.log || die "$(<build.log)"
  cmake --install "$build_dir" >/dev/null
)
ldconfig
mv clone/build/install_manifest.txt .
rm -r clone

check_install /usr/local

xargs -d '\n' rm <install_manifest.txt
expect_equal "what is left" "$(find upper/usr -name '*pmfuse*' ! -type c ! -type d)" ""
