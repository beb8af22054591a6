// A pool grows under a writer on the mount, a direct client and a direct mapping.
#include <pmfuse/pmfuse.h>
#include <sys/statvfs.h>

#include <atomic>
#include <cstring>
#include <thread>

#include <fmt/format.h>

#include "base/descriptor.h"
#include "mmap/fixture.h"

namespace pmfuse::mmap_test {
namespace {

constexpr int kGrows = 20;
constexpr int kRecordsPerGrow = 256;
constexpr std::size_t kRecordBytes = 5000;

std::string numbered_record(int number) {
  std::string record = fmt::format("{:08}", number);
  record.resize(kRecordBytes, static_cast<char>('a' + number % 26));
  return record;
}

// Appends as many records as it is allowed, and meanwhile keeps making and removing a file.
class Recorder {
 public:
  Recorder(std::function<bool(const std::string&)> append, std::function<bool()> churn)
      : thread_([this, append = std::move(append), churn = std::move(churn)](auto stop) {
          while (!stop.stop_requested() && error_ == 0) {
            const bool is_due = written_ < allowed_;
            if (!churn() || (is_due && !append(numbered_record(written_)))) {
              error_ = errno != 0 ? errno : ENOSPC;
            } else if (is_due) {
              ++written_;
            }
          }
        }) {}

  void allow_more() { allowed_ += kRecordsPerGrow; }
  // Returns the errno of a call that failed, or 0.
  int await() {
    EXPECT_TRUE(eventually([&] { return written_ == allowed_ || error_ != 0; }));
    return error_;
  }

 private:
  std::atomic<int> allowed_{0};
  std::atomic<int> written_{0};
  std::atomic<int> error_{0};
  std::jthread thread_;
};

void write_through_grows(const MountedPool& mount, pmfuse_fs* fs) {
  const Descriptor log(open((mount / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644));
  Recorder on_mount(
      [&](const std::string& record) {
        return write(log.get(), record.data(), record.size()) == std::ssize(record);
      },
      [path = mount / "brief"] { return mkdir(path.c_str(), 0755) + rmdir(path.c_str()) == 0; });
  const int own_log = pmfuse_open(fs, "own/log", O_WRONLY | O_CREAT | O_APPEND, 0644);
  Recorder direct(
      [&](const std::string& record) {
        return pmfuse_write(fs, own_log, record.data(), record.size()) == std::ssize(record);
      },
      [&] { return pmfuse_mkdir(fs, "own/brief", 0755) + pmfuse_rmdir(fs, "own/brief") == 0; });

  for (int round = 1; round <= kGrows; ++round) {
    on_mount.allow_more();
    direct.allow_more();
    const Finished grown = run({built_program("pmfusectl"), "grow", "--size",
                                fmt::format("{}M", 16 + 4 * round), mount.path()});
    ASSERT_EQ(grown.status, 0) << grown;
    ASSERT_EQ(on_mount.await(), 0);
    ASSERT_EQ(direct.await(), 0);
  }
}

char* map_new_file(pmfuse_fs* fs, const char* name) {
  const int file = pmfuse_open(fs, name, O_RDWR | O_CREAT, 0644);
  require(file >= 0 && pmfuse_ftruncate(fs, file, 2 * kMiB) == 0, name);
  void* const mapped = pmfuse_mmap(fs, nullptr, 2 * kMiB, kReadWrite, kSync, file, 0);
  require(mapped != MAP_FAILED && pmfuse_close(fs, file) == 0, name);
  return static_cast<char*>(mapped);
}

class Growing : public MountTest {};

TEST_F(Growing, ProgramsCarryOnAndUseTheNewSpace) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  pmfuse_fs* const fs = pmfuse_attach(mount.path().c_str(), 0);
  ASSERT_NE(fs, nullptr) << pmfuse_last_error();
  ASSERT_EQ(pmfuse_mkdir(fs, "own", 0755), 0);
  char* const early = map_new_file(fs, "early");
  const std::string content = pattern(2 * kMiB);
  content.copy(early, kMiB);
  write_through_grows(mount, fs);

  content.copy(early + kMiB, kMiB, kMiB);
  char* const late = map_new_file(fs, "late");
  EXPECT_EQ(mapped_file_at(late), mount.pool().path());
  content.copy(late, content.size());
  struct statvfs space {};
  ASSERT_EQ(pmfuse_statvfs(fs, ".", &space), 0);
  EXPECT_GT(space.f_blocks * space.f_frsize, 90 * kMiB);
  // The kernel has brought only the other writer's records. Each takes two requests, or now and
  // then three, so those of both writers would take four.
  const Finished writes = mount.shell("pmfusectl stats . | sed -n '/^requests/,$s/^  write *//p'");
  EXPECT_LT(std::stoi(writes.output), 3 * kGrows * kRecordsPerGrow);
  EXPECT_EQ(pmfuse_munmap(early, 2 * kMiB) + pmfuse_munmap(late, 2 * kMiB) + pmfuse_release(fs), 0);

  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0);
  mount.mount();
  std::string records;
  for (int number = 0; number < kGrows * kRecordsPerGrow; ++number)
    records += numbered_record(number);
  for (const char* name : {"log", "own/log"}) EXPECT_TRUE(read_file(mount / name) == records);
  for (const char* name : {"early", "late"}) EXPECT_TRUE(read_file(mount / name) == content);
}

}  // namespace
}  // namespace pmfuse::mmap_test
