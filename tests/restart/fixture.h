// What the tests of pmfusectl restart share.
#pragma once

#include <sys/statvfs.h>

#include <filesystem>

#include "boundary/fixture.h"

namespace pmfuse {

inline Finished try_restart(const MountedPool& mount, const std::string& options = "") {
  return run({built_program("pmfusectl"), "restart", "-o", options.empty() ? "defaults" : options,
              mount.path()});
}

inline void restart(const MountedPool& mount, const std::string& options = "") {
  const Finished restarted = try_restart(mount, options);
  if (restarted.status != 0) throw std::runtime_error(restarted.output);
}

// Unmounting must find nothing to reclaim, and leave nothing.
inline void expect_clean_end(MountedPool& mount) {
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
  mount.mount("ro");
  EXPECT_THAT(mount.shell("pmfusectl stats . | grep reclaim_pending"),
              Prints("reclaim_pending         no\n"));
}

// A copy of the daemon, which the mount is made to run and a test can then replace.
class Installation {
 public:
  explicit Installation(MountedPool& mount) {
    install_real();
    mount.use_program(path());
    mount.remount();
  }

  std::string path() const { return directory_ / "pmfuse"; }
  void install_real() const {
    std::filesystem::copy_file(built_program("pmfuse"), directory_ / "new");
    put_in_place(0755);
  }
  void install(const std::string& content, mode_t mode = 0755) const {
    write_file(directory_ / "new", content);
    put_in_place(mode);
  }
  void install_link(const std::string& target) const {
    must(symlink(target.c_str(), (directory_ / "new").c_str()));
    must(rename((directory_ / "new").c_str(), path().c_str()));
  }
  // A program that passes its trial, and then meets that fault of faults.cpp.
  void install_faulty(const std::string& fault) const {
    install(fmt::format(R"(#!/bin/sh
case "$*" in *--trial*) ;; *) export LD_PRELOAD='{}' PMFUSE_TEST_FAULT={} ;; esac
ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 exec '{}' "$@"
)",
                        built_program("../tests/lib/librestart_faults.so"), fault,
                        built_program("pmfuse")));
  }

 private:
  void put_in_place(mode_t mode) const {
    must(chmod((directory_ / "new").c_str(), mode));
    must(rename((directory_ / "new").c_str(), path().c_str()));
  }

  // /tmp may be noexec. But in the VM the build is on 9p, which cannot run a removed program.
  static std::string parent() {
    struct statvfs tmp {};
    must(statvfs("/tmp", &tmp));
    return (tmp.f_flag & ST_NOEXEC) != 0 ? built_program("..") : "/tmp";
  }

  TestDirectory directory_{parent()};
};

}  // namespace pmfuse
