// The file system under test: pmfuse in one cache mode, a direct coffer, or ext4 on a loop device.
// Every case runs on all five, so ext4 vouches for the expectations, and `on_ext4()` marks each
// known difference.
//
// A case starts in the root of a fresh file system, with a umask of 0. At its end fsck must be
// content.
#pragma once

#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "mount/helpers.h"

namespace pmfuse {

inline constexpr off_t kPage = 4096;
inline constexpr off_t kMiB = 1 << 20;
inline constexpr off_t kTiB = 1LL << 40;

class Subject : public RootMountTest, public testing::WithParamInterface<std::string> {
 protected:
  static constexpr std::uint64_t kPoolBytes = 32 * kMiB;

  void SetUp() override;
  void TearDown() override;

  static bool on_ext4() { return GetParam() == "ext4"; }
  static bool in_direct_coffer() { return GetParam() == "direct"; }
  static const char* mount_point() { return in_direct_coffer() ? ".." : "."; }
  static bool has_cache(const std::string& mode) { return GetParam() == mode; }
  // Afterwards the kernel remembers nothing. No file may be open.
  void remount(const std::string& options = "");

 private:
  static std::string cache_option() {
    return in_direct_coffer() ? "direct" : "cache=" + GetParam();
  }
  void enter_pmfuse();
  void mount_ext4(const std::string& options);
  Finished unmount_and_check();

  std::optional<MountedPool> pmfuse_;
  std::optional<TestPool> image_;
  std::optional<TestDirectory> ext4_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class.
#define PMFUSE_POSIX_SUITE(suite)                                                                  \
  class suite : public Subject {};                                                                 \
  INSTANTIATE_TEST_SUITE_P(Posix, suite,                                                           \
                           testing::Values("writethrough", "none", "writeback", "direct", "ext4"), \
                           [](const auto& subject) { return subject.param; })
// NOLINTEND(bugprone-macro-parentheses)

// The errno of a system call, or 0 if it succeeded.
inline int error_of(long result) { return result < 0 ? errno : 0; }
#define EXPECT_ERRNO(call, expected) EXPECT_EQ(error_of(call), expected)
#define ASSERT_ERRNO(call, expected) ASSERT_EQ(error_of(call), expected)

// The same, for a call that another user makes.
int error_as(uid_t user, const std::function<long()>& call, const std::vector<gid_t>& groups = {});

inline Finished shell(const std::string& script) { return run_shell(script, "."); }
inline Descriptor create(const std::string& path) { return open_file(path, O_RDWR | O_CREAT); }
inline mode_t mode_of(const std::string& path) { return stat_of(path).st_mode & ALLPERMS; }
inline off_t size_of(const std::string& path) { return stat_of(path).st_size; }
inline off_t allocated_to(const std::string& path) { return stat_of(path).st_blocks * 512; }
inline std::string zeros(std::size_t bytes) { return std::string(bytes, '\0'); }

// Throws unless all of `bytes` is written.
void put(const Descriptor& file, off_t offset, std::string_view bytes);
std::string get(const Descriptor& file, off_t offset, std::size_t bytes);
std::string xattr_of(const std::string& path, const std::string& name);
int set_xattr(const std::string& path, const std::string& name, std::string_view value,
              int flags = 0);
// Each name but "." and "..", with its d_type.
std::map<std::string, int> entries_of(const std::string& directory);
struct statvfs space();
// Lets the kernel's coarse clock move on.
void tick();

}  // namespace pmfuse
