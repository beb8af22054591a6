// Open files: flags, mappings, locks and handles.

#include <sys/file.h>
#include <sys/inotify.h>

#include "posix/subject.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(Files);

TEST_P(Files, AppendsFromSeveralProcessesNeverOverlap) {
  constexpr int kRecords = 200;
  constexpr std::size_t kRecordBytes = 333;
  write_file("log", "to be truncated");
  open_file("log", O_WRONLY | O_TRUNC);
  const auto append = [](char letter) {
    return [letter] {
      const Descriptor log = open_file("log", O_WRONLY | O_APPEND);
      for (int i = 0; i < kRecords; ++i) put(log, 0, std::string(kRecordBytes, letter));
      return 0;
    };
  };
  for (Child writers[] = {Child(append('a')), Child(append('b'))}; Child & writer : writers) {
    EXPECT_THAT(writer.wait(), Succeeds());
  }
  remount();
  const std::string log = read_file("log");
  ASSERT_EQ(log.size(), 2 * kRecords * kRecordBytes);
  EXPECT_EQ(std::ranges::count(log, 'a'), kRecords * kRecordBytes);
  for (std::size_t at = 0; at < log.size(); at += kRecordBytes) {
    ASSERT_EQ(log.substr(at, kRecordBytes), std::string(kRecordBytes, log[at]));
  }
}

TEST_P(Files, DirectAndSynchronousAccessAgreesWithCachedAccess) {
  alignas(kPage) static char block[2 * kPage];
  const Descriptor cached = create("file");
  for (const int flags : {O_DIRECT, O_DIRECT | O_SYNC, O_SYNC, O_DSYNC}) {
    const Descriptor other = open_file("file", O_RDWR | flags);
    put(cached, 0, noise(1, sizeof block));
    ASSERT_EQ(pread(other.get(), block, sizeof block, 0), sizeof block);
    EXPECT_TRUE(std::string(block, sizeof block) == noise(1, sizeof block)) << flags;
    noise(flags, sizeof block).copy(block, sizeof block);
    put(other, kPage, {block, sizeof block});
    EXPECT_TRUE(get(cached, 0, kMiB) == noise(1, kPage) + noise(flags, sizeof block)) << flags;
  }
}

TEST_P(Files, StoresThroughAMappingOutliveTheDescriptor) {
  write_file("file", zeros(kPage + 2));
  const timespec long_ago[2] = {{1, 0}, {1, 0}};
  must(utimensat(AT_FDCWD, "file", long_ago, 0));
  void* pages = mmap(nullptr, 2 * kPage, PROT_WRITE, MAP_SHARED, create("file").get(), 0);
  if (pages == MAP_FAILED && has_cache("none")) GTEST_SKIP() << "this needs Linux 6.6";
  ASSERT_NE(pages, MAP_FAILED);
  std::memcpy(static_cast<char*>(pages) + kPage, "in, and past the end", 20);
  must(munmap(pages, 2 * kPage));
  remount();
  EXPECT_GT(stat_of("file").st_mtime, 1);
  must(truncate("file", 2 * kPage));
  EXPECT_TRUE(read_file("file") == zeros(kPage) + "in" + zeros(kPage - 2));
}

TEST_P(Files, AnUnlinkedFileWorksUntilItIsClosed) {
  const Descriptor file = create("file");
  must(unlink("file"));
  put(file, 0, noise(1, 3 * kPage));
  must(fchmod(file.get(), 0400));
  must(fsetxattr(file.get(), "user.a", "1", 1, 0));
  must(fsync(file.get()));
  struct stat status {};
  must(fstat(file.get(), &status));
  EXPECT_EQ(status.st_nlink, 0);
  EXPECT_EQ(status.st_mode, S_IFREG | 0400);
  EXPECT_TRUE(get(file, 0, kMiB) == noise(1, 3 * kPage));
  EXPECT_THAT(entries_of("."), testing::IsEmpty());
}

TEST_P(Files, LocksHoldAcrossHardLinks) {
  std::optional<Descriptor> holder(must(open("file", O_RDWR | O_CREAT, 0644)));
  must(link("file", "link"));
  const Descriptor rival = create("link");
  const auto lock = [](const Descriptor& file, int command, short type, off_t start) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = 10};
    return fcntl(file.get(), command, &range);
  };
  must(flock(holder->get(), LOCK_SH));
  EXPECT_ERRNO(flock(rival.get(), LOCK_EX | LOCK_NB), EWOULDBLOCK);
  EXPECT_ERRNO(flock(rival.get(), LOCK_SH | LOCK_NB), 0);
  must(lock(*holder, F_SETLK, F_WRLCK, 0));
  must(lock(*holder, F_OFD_SETLK, F_RDLCK, 100));
  EXPECT_EQ(error_as(0, [&] { return lock(rival, F_SETLK, F_RDLCK, 9); }), EAGAIN);
  EXPECT_EQ(error_as(0, [&] { return lock(rival, F_SETLK, F_WRLCK, 10); }), 0);
  EXPECT_ERRNO(lock(rival, F_OFD_SETLK, F_WRLCK, 105), EAGAIN);

  holder.reset();
  EXPECT_ERRNO(flock(rival.get(), LOCK_EX | LOCK_NB), 0);
  EXPECT_ERRNO(lock(rival, F_OFD_SETLK, F_WRLCK, 105), 0);
  EXPECT_EQ(error_as(0, [&] { return lock(rival, F_SETLKW, F_WRLCK, 0); }), 0);
}

TEST_P(Files, InotifySeesChanges) {
  const Descriptor watcher(must(inotify_init1(IN_NONBLOCK)));
  must(inotify_add_watch(watcher.get(), ".", IN_CLOSE_WRITE));
  write_file("file", "text");
  alignas(inotify_event) char events[256];
  must(read(watcher.get(), events, sizeof events));
  EXPECT_STREQ(reinterpret_cast<inotify_event*>(events)->name, "file");
}

class Handle {
 public:
  explicit Handle(const std::string& path) {
    int mount_id = 0;
    raw()->handle_bytes = MAX_HANDLE_SZ;
    must(name_to_handle_at(AT_FDCWD, path.c_str(), raw(), &mount_id, 0));
  }
  int open() { return open_by_handle_at(AT_FDCWD, raw(), O_RDONLY); }

 private:
  file_handle* raw() { return reinterpret_cast<file_handle*>(room_); }
  alignas(file_handle) char room_[sizeof(file_handle) + MAX_HANDLE_SZ] = {};
};

TEST_P(Files, AHandleOutlivesRenamingEvictionAndARemount) {
  ASSERT_THAT(shell("mkdir a b; echo text > a/file"), Succeeds());
  Handle handle("a/file");
  const ino_t number = stat_of("a/file").st_ino;
  must(rename("a/file", "b/moved"));
  // Asking to reconfigure a mount evicts its unused inodes, and leaves other mounts' caches alone.
  must(mount(nullptr, mount_point(), nullptr, MS_REMOUNT, nullptr));
  const auto lookups = [] { return on_ext4() ? 0 : statistic(".", "requests.lookup"); };
  const std::uint64_t lookups_before = lookups();
  EXPECT_EQ(get(Descriptor(must(handle.open())), 0, 9), "text\n");
  EXPECT_TRUE(on_ext4() || lookups() > lookups_before) << "the inode was not evicted";
  remount();
  EXPECT_EQ(get(Descriptor(must(handle.open())), 0, 9), "text\n");
  EXPECT_EQ(stat_of("b/moved").st_ino, number);
}

TEST_P(Files, AHandleStaysStaleWhenItsNumberIsReused) {
  constexpr int kFiles = 50;
  std::map<ino_t, Handle> handles;
  for (int i = 0; i < kFiles; ++i) {
    create(std::to_string(i));
    handles.emplace(stat_of(std::to_string(i)).st_ino, std::to_string(i));
  }
  ASSERT_THAT(shell("rm *"), Succeeds());
  for (auto& [number, handle] : handles) EXPECT_ERRNO(handle.open(), ESTALE);
  remount();
  for (int i = 0, reused = 0; reused < kFiles / 10; ++i) {
    create(std::to_string(i));  // Throws once every inode has been tried.
    reused += handles.contains(stat_of(std::to_string(i)).st_ino) ? 1 : 0;
  }
  for (int round = 0; round < 2; ++round, remount()) {
    for (auto& [number, handle] : handles) EXPECT_ERRNO(handle.open(), ESTALE);
  }
}

}  // namespace
}  // namespace pmfuse
