# The packages that pmfuse needs, for tools/install-deps.sh.
# shellcheck shell=bash disable=SC2034

# By their names in Debian 12.
declare -A groups=(
  [build]="g++ cmake ninja-build pkgconf fuse3 libfuse3-dev libpmem2-dev libblkid-dev libabsl-dev
           libcereal-dev libcli11-dev libexpected-dev libfmt-dev libisal-dev libxxhash-dev
           nlohmann-json3-dev scdoc"
  [test]="libgtest-dev libgmock-dev libleveldb-dev liblmdb-dev libpmem-dev libpmemobj-dev acl attr
          e2fsprogs fio git jq lmdb-utils pmdk-tools procps python3 python3-matplotlib rsync sqlite3
          strace xz-utils"
  [apps]="dbench postgresql postmark rocksdb-tools stress-ng"
  [browser]="chromium"
  [conformance]="acl ca-certificates e2fsprogs libacl1-dev"
  [rust]="cargo-web"
  [fuzz]="clang libclang-rt-dev"
  [lint]="ca-certificates clang-format clang-tidy git mypy python3-venv shellcheck"
  [package]="bash-completion ccache dpkg-dev file git man-db"
  [tree]="debian-archive-keyring mmdebstrap"
  [vm]="busybox-static cpio daxctl debian-archive-keyring e2fsprogs kmod ndctl qemu-system-x86
        xfsprogs xz-utils"
  [vm-test]="netbase nfs-kernel-server systemd udev"
  [bench]="bindfs e2fsprogs fio git libleveldb-dev liblmdb-dev libpmemobj-dev make postmark python3
           python3-matplotlib rocksdb-tools sqlite3 xfsprogs"
  [newest-libraries]=""
)

# The names that differ elsewhere. An empty one is not in that distribution's own repositories.
declare -A names_in_debian_12=([clang-tidy]=clang-tidy-22)
declare -A names_in_debian=([cargo-web]=cargo)
declare -A names_in_ubuntu=([cargo-web]="" [chromium]=chromium-browser)

declare -A names_in_fedora=(
  [busybox-static]=busybox
  [cargo-web]=cargo
  [clang-format]=clang-tools-extra
  [clang-tidy]=clang-tools-extra
  [debian-archive-keyring]=""
  [g++]="gcc-c++ libstdc++-static"
  [libabsl-dev]=abseil-cpp-devel
  [libacl1-dev]=libacl-devel
  [libblkid-dev]=libblkid-devel
  [libcereal-dev]=cereal-devel
  [libclang-rt-dev]=compiler-rt
  [libcli11-dev]=cli11-devel
  [libexpected-dev]=expected-devel
  [libfmt-dev]=fmt-devel
  [libfuse3-dev]=fuse3-devel
  [libgmock-dev]=gmock-devel
  [libgtest-dev]=gtest-devel
  [libisal-dev]=isa-l-devel
  [libleveldb-dev]=leveldb-devel
  [liblmdb-dev]=lmdb-devel
  [libpmem-dev]=libpmem-devel
  [libpmem2-dev]=libpmem2-devel
  [libpmemobj-dev]=libpmemobj-devel
  [libxxhash-dev]=xxhash-devel
  [lmdb-utils]=lmdb
  [mmdebstrap]=""
  [mypy]=python3-mypy
  [netbase]=setup
  [nfs-kernel-server]=nfs-utils
  [nlohmann-json3-dev]=json-devel
  [pkgconf]=pkgconf-pkg-config
  [pmdk-tools]=pmempool
  [postgresql]="postgresql-contrib postgresql-server"
  [postmark]=""
  [procps]=procps-ng
  [python3-venv]=python3
  [qemu-system-x86]=qemu-system-x86-core
  [shellcheck]=ShellCheck
  [sqlite3]=sqlite
  [udev]=systemd-udev
  [xz-utils]=xz
)

# The libpmem libraries and pmempool are in the AUR, as pmdk.
declare -A names_in_arch=(
  [bindfs]=""
  [busybox-static]=busybox
  [cargo-web]=rust
  [clang-format]=clang
  [clang-tidy]=clang
  [daxctl]=ndctl
  [dbench]=""
  [dpkg-dev]=dpkg
  [g++]=gcc
  [libabsl-dev]=abseil-cpp
  [libacl1-dev]=acl
  [libblkid-dev]=util-linux-libs
  [libcereal-dev]=cereal
  [libclang-rt-dev]=compiler-rt
  [libcli11-dev]=cli11
  [libexpected-dev]=tl-expected
  [libfmt-dev]=fmt
  [libfuse3-dev]=fuse3
  [libgmock-dev]=gtest
  [libgtest-dev]=gtest
  [libisal-dev]=isa-l
  [libleveldb-dev]=leveldb
  [liblmdb-dev]=lmdb
  [libpmem-dev]=""
  [libpmem2-dev]=""
  [libpmemobj-dev]=""
  [libxxhash-dev]=xxhash
  [lmdb-utils]=lmdb
  [mmdebstrap]=""
  [netbase]=iana-etc
  [nfs-kernel-server]=nfs-utils
  [ninja-build]=ninja
  [nlohmann-json3-dev]=nlohmann-json
  [pmdk-tools]=""
  [postmark]=""
  [procps]=procps-ng
  [python3]=python
  [python3-matplotlib]=python-matplotlib
  [python3-venv]=python
  [rocksdb-tools]=rocksdb
  [sqlite3]=sqlite
  [udev]=systemd
  [xz-utils]=xz
)
