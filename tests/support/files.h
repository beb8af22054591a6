// Files and directories that a test makes. Link the target `test_support`.
#pragma once

#include <string>
#include <string_view>

namespace pmfuse {

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view content);

// An empty directory that every user can enter. At the end, whatever is mounted on it is detached
// and whatever is in it is removed.
class TestDirectory {
 public:
  explicit TestDirectory(const std::string& parent = "/tmp");
  ~TestDirectory();
  TestDirectory(const TestDirectory&) = delete;
  TestDirectory& operator=(const TestDirectory&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  bool is_mount_point() const;  // A stale mount counts.
  // Like umount(8), these do not wait for a daemon.
  void unmount() const;
  void detach() const;

 private:
  std::string path_;
};

}  // namespace pmfuse
