// What the tests of the boundary between programs and the engine share.
//
// A child that closes its copy of a descriptor has the kernel write the file's dirty pages back,
// which would hide most of what is tested here. So a test that forks maps a file with no
// descriptor.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include <csignal>

#include "mount/helpers.h"

namespace pmfuse {

inline constexpr off_t kPage = 4096;
inline constexpr off_t kMiB = 1 << 20;

// Skips a test that needs a shared mapping, where there can be none.
class MappingTest : public InEachCacheMode<MountTest> {
 protected:
  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped() || GetParam() != "none") return;
    const MountedPool mount(cache(), 16 * kMiB, TestPool::kFile);
    void* const page = mmap(nullptr, kPage, PROT_READ, MAP_SHARED,
                            open_file(mount / "file", O_RDWR | O_CREAT).get(), 0);
    if (page == MAP_FAILED) GTEST_SKIP() << "with cache=none, a shared mapping needs Linux 6.6";
    munmap(page, kPage);
  }
};

// A shared mapping of a whole file. It keeps no descriptor, and no child inherits it.
class FileMapping {
 public:
  explicit FileMapping(const std::string& path, int protection = PROT_READ | PROT_WRITE,
                       int flags = O_RDWR)
      : bytes_(stat_of(path).st_size),
        start_(mmap(nullptr, bytes_, protection, MAP_SHARED, open_file(path, flags).get(), 0)) {
    require(start_ != MAP_FAILED && madvise(start_, bytes_, MADV_DONTFORK) == 0, "mmap");
  }
  ~FileMapping() { munmap(start_, bytes_); }
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;

  char* data() const { return static_cast<char*>(start_); }
  off_t size() const { return bytes_; }
  void store(off_t offset, std::string_view text) const { text.copy(data() + offset, text.size()); }

 private:
  const off_t bytes_;
  void* const start_;
};

// Puts the daemon in a pid namespace of its own, from where /proc hides every caller.
inline void remount_blind(MountedPool& mount) {
  mount.unmount();
  const Descriptor own_namespace = open_file("/proc/self/ns/pid", O_RDONLY);
  must(unshare(CLONE_NEWPID));
  mount.mount();
  must(setns(own_namespace.get(), CLONE_NEWPID));
}

inline std::string make_sparse(const std::string& path, off_t bytes) {
  must(ftruncate(open_file(path, O_WRONLY | O_CREAT).get(), bytes));
  return path;
}

inline std::string without_zeros(std::string text) {
  std::erase(text, '\0');
  return text;
}

inline std::string read_at(const Descriptor& file, off_t offset, std::size_t bytes) {
  std::string content(bytes, '?');
  content.resize(must(pread(file.get(), content.data(), bytes, offset)));
  return content;
}

inline off_t free_bytes(const std::string& path) {
  struct statvfs space {};
  must(statvfs(path.c_str(), &space));
  return static_cast<off_t>(space.f_bfree) * kPage;
}

// Takes all the data pages that the file's coffer can get.
inline void fill_up(const std::string& path) {
  const Descriptor file = open_file(path, O_WRONLY | O_CREAT);
  off_t size = 0;
  for (const off_t step : {kMiB, kPage}) {
    while (fallocate(file.get(), 0, size, step) == 0) size += step;
    require(errno == ENOSPC || errno == EDQUOT, "fallocate");
  }
}

inline void crash_and_mount(MountedPool& mount) {
  mount.kill(SIGKILL);
  mount.mount();
}

// Runs `body` in a child that dies of SIGBUS as a program would, even under a sanitizer.
inline int status_of(const std::function<void()>& body) {
  return Child([&] {
           std::signal(SIGBUS, SIG_DFL);
           const rlimit no_core{};
           setrlimit(RLIMIT_CORE, &no_core);
           body();
           return 0;
         })
      .wait()
      .status;
}

inline constexpr int kDiedOfSigbus = 128 + SIGBUS;

}  // namespace pmfuse
