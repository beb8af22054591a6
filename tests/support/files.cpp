#include "support/files.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>

#include "support/child.h"
#include "support/needs.h"

namespace pmfuse {

std::string read_file(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  require(fd >= 0, path);
  std::string content;
  char piece[1 << 16];
  ssize_t bytes = 0;
  while ((bytes = read(fd, piece, sizeof piece)) > 0) content.append(piece, bytes);
  require(close(fd) == 0 && bytes == 0, path);
  return content;
}

void write_file(const std::string& path, std::string_view content) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  require(fd >= 0, path);
  ssize_t bytes = 0;
  while (!content.empty() && (bytes = write(fd, content.data(), content.size())) > 0) {
    content.remove_prefix(bytes);
  }
  require(close(fd) == 0 && content.empty(), path);
}

TestDirectory::TestDirectory(const std::string& parent)
    : path_(std::filesystem::canonical(parent) / "pmfuse-test-XXXXXX") {
  require(mkdtemp(path_.data()) != nullptr && chmod(path_.c_str(), 0755) == 0, path_);
}

TestDirectory::~TestDirectory() {
  detach();
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

bool TestDirectory::is_mount_point() const {
  return read_file("/proc/self/mountinfo").find(" " + path_ + " ") != std::string::npos;
}

// Whoever is reading a process's entries in /proc, as other tests' daemons do, keeps its files and
// mappings for that long, even once it has ended. So any mount can be busy for a moment.
void TestDirectory::unmount() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  for (;; usleep(1000)) {
    const bool is_last = std::chrono::steady_clock::now() > deadline;
    if (geteuid() == 0) {
      if (umount(path_.c_str()) == 0) return;
      require(errno == EBUSY && !is_last, "cannot unmount " + path_);
    } else {
      const Finished done = run_shell("fusermount3 -u " + path_);
      if (done.status == 0) return;
      if (is_last) throw std::runtime_error(done.output);
    }
  }
}

void TestDirectory::detach() const {
  while (is_mount_point() && (umount2(path_.c_str(), MNT_DETACH) == 0 ||
                              run_shell("fusermount3 -uz " + path_).status == 0)) {
  }
}

}  // namespace pmfuse
