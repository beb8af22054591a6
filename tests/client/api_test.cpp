// The C API, on a pool that it opens by itself.

#include <dirent.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include <atomic>
#include <set>
#include <thread>

#include "client/fixture.h"

namespace pmfuse::client {
namespace {

using testing::HasSubstr;

class OwnPool : public testing::Test {
 protected:
  Handle open(unsigned flags = 0) const {
    return Handle(pmfuse_open_pool(pool.path().c_str(), flags));
  }
  void TearDown() override {
    const Finished checked = run({built_program("fsck.pmfuse"), "-n", pool.path()});
    EXPECT_EQ(checked.status, 0) << checked;
  }

  TestPool pool{32 << 20};
};

TEST_F(OwnPool, KeepsNamesAndAttributes) {
  {
    const Handle fs = open();
    ASSERT_EQ(pmfuse_mkdir(fs, "/d", 0700), 0);
    fs.put("d/old", "text");
    EXPECT_EQ(pmfuse_rename(fs, "d/old", "d/new", RENAME_NOREPLACE), 0);
    EXPECT_EQ(pmfuse_link(fs, "d/new", "second"), 0);
    EXPECT_EQ(pmfuse_symlink(fs, "/../d/new", "link"), 0);
    EXPECT_EQ(pmfuse_chmod(fs, "link", 0600), 0);
    EXPECT_EQ(pmfuse_chown(fs, "link", geteuid(), getegid(), AT_SYMLINK_NOFOLLOW), 0);
    EXPECT_EQ(pmfuse_setxattr(fs, "link", "user.a", "value", 5, XATTR_CREATE), 0);
    const timespec times[] = {{11, 12}, {13, 14}};
    EXPECT_EQ(pmfuse_utimens(fs, "link", times, 0), 0);
  }
  const Handle fs = open();
  struct stat status {};
  ASSERT_EQ(pmfuse_stat(fs, "link", &status, 0), 0);
  EXPECT_EQ(std::tuple(status.st_mode, status.st_nlink, status.st_size, status.st_mtim.tv_nsec),
            std::tuple(S_IFREG | 0600, 2, 4, 14));
  ASSERT_EQ(pmfuse_stat(fs, "link", &status, AT_SYMLINK_NOFOLLOW), 0);
  EXPECT_TRUE(S_ISLNK(status.st_mode));
  EXPECT_EQ(fs.get("second"), "text");
  EXPECT_EQ(errno_after(pmfuse_access(fs, "second", X_OK)), EACCES);

  char bytes[16];
  EXPECT_EQ(std::string(bytes, pmfuse_readlink(fs, "link", bytes, 5)), "/../d");
  EXPECT_EQ(pmfuse_getxattr(fs, "second", "user.a", nullptr, 0), 5);
  EXPECT_EQ(errno_after(pmfuse_getxattr(fs, "second", "user.a", bytes, 4)), ERANGE);
  EXPECT_EQ(std::string(bytes, pmfuse_getxattr(fs, "second", "user.a", bytes, 5)), "value");
  EXPECT_EQ(pmfuse_listxattr(fs, "second", bytes, sizeof bytes), sizeof "user.a");
  EXPECT_EQ(pmfuse_removexattr(fs, "second", "user.a"), 0);
  EXPECT_EQ(pmfuse_listxattr(fs, "second", bytes, sizeof bytes), 0);
  EXPECT_EQ(errno_after(pmfuse_rmdir(fs, "d")), ENOTEMPTY);
  EXPECT_STREQ(pmfuse_last_error(), std::strerror(ENOTEMPTY));
  EXPECT_EQ(pmfuse_unlink(fs, "d/new"), 0);
  EXPECT_EQ(pmfuse_rmdir(fs, "d"), 0);
}

TEST_F(OwnPool, AnUnlinkedFileLivesUntilItIsClosed) {
  const Handle fs = open();
  const auto free_blocks = [&] {
    struct statvfs space {};
    EXPECT_EQ(pmfuse_statvfs(fs, "/", &space), 0);
    return space.f_bfree;
  };
  const int file = pmfuse_open(fs, "f", O_CREAT | O_RDWR, 0644);
  ASSERT_EQ(pmfuse_unlink(fs, "f"), 0);
  EXPECT_EQ(pmfuse_pwrite(fs, file, "far", 3, 8192), 3);
  EXPECT_EQ(pmfuse_lseek(fs, file, 0, SEEK_DATA), 8192);
  EXPECT_EQ(pmfuse_ftruncate(fs, file, 8194), 0);
  char bytes[8];
  EXPECT_EQ(std::string(bytes, pmfuse_pread(fs, file, bytes, 8, 8191)), std::string("\0fa", 3));
  EXPECT_EQ(pmfuse_fallocate(fs, file, 0, 0, 1 << 20), 0);
  struct stat status {};
  EXPECT_EQ(pmfuse_fstat(fs, file, &status), 0);
  EXPECT_EQ(std::tuple(status.st_size, status.st_nlink), std::tuple(1 << 20, 0));
  const auto before = free_blocks();
  EXPECT_EQ(pmfuse_close(fs, file), 0);
  EXPECT_GE(free_blocks(), before + 256);
}

TEST_F(OwnPool, ListsEachNameOnceInBatchesOfAnySize) {
  const Handle fs = open();
  std::multiset<std::string> expected = {".", "..", std::string(255, 'n')};
  fs.put(std::string(255, 'n').c_str(), "");
  for (int i = 0; i < 300; ++i) fs.put(expected.insert(std::to_string(i))->c_str(), "");
  const int directory = pmfuse_open(fs, "/", O_RDONLY | O_DIRECTORY, 0);
  for (const std::size_t batch : {1, 7, 1000}) {
    std::vector<dirent> entries(batch);
    std::multiset<std::string> listed;
    while (const ssize_t count = pmfuse_readdir(fs, directory, entries.data(), batch)) {
      ASSERT_GT(count, 0);
      for (const dirent& entry : std::span(entries).first(count)) {
        listed.insert(entry.d_name);
        EXPECT_EQ(entry.d_type, entry.d_name[0] == '.' ? DT_DIR : DT_REG);
      }
    }
    EXPECT_EQ(listed, expected);
    EXPECT_EQ(pmfuse_lseek(fs, directory, 0, SEEK_SET), 0);
  }
}

TEST_F(OwnPool, RefusesBadArguments) {
  EXPECT_EQ(pmfuse_open_pool(nullptr, 0), nullptr);
  EXPECT_EQ(pmfuse_open_pool(pool.path().c_str(), 0x100), nullptr);
  EXPECT_THAT(pmfuse_last_error(), HasSubstr("no flag 0x100"));
  EXPECT_EQ(pmfuse_open_pool("/no/such/pool", 0), nullptr);
  EXPECT_THAT(pmfuse_last_error(), HasSubstr("/no/such"));
  EXPECT_EQ(errno_after(pmfuse_mkdir(nullptr, "d", 0)), EBADF);
  EXPECT_EQ(errno_after(pmfuse_release(nullptr)), EBADF);

  const Handle fs = open();
  EXPECT_EQ(pmfuse_open_pool(pool.path().c_str(), 0), nullptr);
  EXPECT_EQ(errno, EBUSY);
  EXPECT_EQ(errno_after(pmfuse_open(fs, nullptr, 0, 0)), EFAULT);
  EXPECT_EQ(errno_after(pmfuse_rename(fs, "a", nullptr, 0)), EFAULT);
  EXPECT_EQ(errno_after(pmfuse_stat(fs, "/", nullptr, 0)), EFAULT);
  const int file = pmfuse_open(fs, "f", O_CREAT | O_RDWR, 0644);
  EXPECT_EQ(errno_after(pmfuse_write(fs, file, nullptr, 1)), EFAULT);
  EXPECT_EQ(pmfuse_close(fs, file), 0);
  for (const int number : {file, -1, 255, 256, INT_MAX}) {
    EXPECT_EQ(errno_after(pmfuse_fsync(fs, number)), EBADF);
    EXPECT_EQ(errno_after(pmfuse_close(fs, number)), EBADF);
  }
  const char* why_not = nullptr;
  EXPECT_EQ(pmfuse_is_protected(fs, &why_not), 0);
  EXPECT_THAT(why_not, HasSubstr("only attached coffers"));
}

TEST_F(OwnPool, ReadersShareItAndCannotChangeIt) {
  open().put("f", "text");
  const Handle first = open(PMFUSE_READ_ONLY);
  const Handle second = open(PMFUSE_READ_ONLY);
  EXPECT_EQ(second.get("f"), "text");
  EXPECT_EQ(errno_after(pmfuse_open(first, "f", O_WRONLY, 0)), EROFS);
}

TEST_F(OwnPool, FollowsTheUmaskOnceTold) {
  const Handle fs = open();
  const mode_t before = umask(027);
  pmfuse_refresh_credentials();
  EXPECT_EQ(pmfuse_mkdir(fs, "d", 0777), 0);
  EXPECT_EQ(umask(before), 027);
  struct stat status {};
  EXPECT_EQ(pmfuse_stat(fs, "d", &status, 0), 0);
  EXPECT_EQ(status.st_mode, S_IFDIR | 0750);
}

TEST_F(OwnPool, ThreadsShareAnOffsetAndTheTableOfFiles) {
  const Handle fs = open();
  const int shared = pmfuse_open(fs, "shared", O_CREAT | O_WRONLY, 0644);
  constexpr int kEach = 400;
  std::array<std::vector<int>, 4> numbers;
  std::vector<std::jthread> threads;
  for (char t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < kEach; ++i) {
        numbers[t].push_back(pmfuse_open(fs, "appended", O_CREAT | O_WRONLY | O_APPEND, 0644));
        EXPECT_EQ(pmfuse_write(fs, numbers[t].back(), &t, 1), 1);
        EXPECT_EQ(pmfuse_write(fs, shared, &t, 1), 1);
      }
    });
  }
  threads.clear();
  std::set<int> distinct;
  for (char t = 0; t < 4; ++t) {
    distinct.insert(numbers[t].begin(), numbers[t].end());
    EXPECT_EQ(std::ranges::count(fs.get("shared"), t), kEach);
    EXPECT_EQ(std::ranges::count(fs.get("appended"), t), kEach);
  }
  EXPECT_EQ(distinct.size(), 4 * kEach);
}

TEST_F(OwnPool, AForksChildCanNeitherUseItNorKeepItLocked) {
  std::optional<Handle> fs = open();
  const int file = pmfuse_open(*fs, "f", O_CREAT | O_RDWR, 0644);
  const std::unique_ptr<Child> child = start_child([&] {
    EXPECT_EQ(errno_after(pmfuse_write(*fs, file, "child", 5)), ENOTCONN);
    EXPECT_EQ(errno_after(pmfuse_unlink(*fs, "f")), ENOTCONN);
    EXPECT_THAT(pmfuse_last_error(), HasSubstr("fork"));
    EXPECT_EQ(pmfuse_release(*fs), 0);
    raise(SIGSTOP);
  });
  ASSERT_EQ(waitpid(child->pid(), nullptr, WUNTRACED), child->pid());
  EXPECT_EQ(pmfuse_write(*fs, file, "parent", 6), 6);
  fs.reset();
  EXPECT_EQ(open().get("f"), "parent");
  child->signal(SIGCONT);
  expect_success(*child);
}

TEST_F(OwnPool, AForkDuringAnOpenOrAReleaseLeavesItUnlocked) {
  std::vector<std::unique_ptr<Child>> children;
  children.reserve(20);
  std::atomic<int> opens{0};
  {
    const std::jthread opener([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++opens) {
        pmfuse_release(pmfuse_open_pool(pool.path().c_str(), 0));
        std::this_thread::sleep_for(std::chrono::microseconds(100));
      }
    });
    for (int i = 0; i < 20; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      children.push_back(start_child([] { raise(SIGSTOP); }));
      ASSERT_GT(waitpid(children.back()->pid(), nullptr, WUNTRACED), 0);
    }
  }
  EXPECT_GT(opens, 0);
  EXPECT_NO_THROW(open());
}

TEST_F(OwnPool, WhatWasSyncedOrLeftAtExitSurvives) {
  // Each child exits at once, long before the persister would have run.
  const std::function<void(pmfuse_fs*, int)> endings[] = {
      [](pmfuse_fs* fs, int file) { _exit(pmfuse_fsync(fs, file)); },
      [](pmfuse_fs* fs, int) { _exit(pmfuse_sync(fs)); }, [](pmfuse_fs*, int) { std::exit(0); }};
  int count = 0;
  const auto survives = [&](unsigned flags, int open_flags, const auto& end) {
    const std::string name = std::to_string(++count);
    in_child([&] {
      const Handle fs = open(flags);
      const int file = pmfuse_open(fs, name.c_str(), O_CREAT | O_WRONLY | open_flags, 0644);
      pmfuse_write(fs, file, "kept", 4);
      end(fs, file);
    });
    return open().get(name.c_str()) == "kept";
  };
  for (const auto& end : endings) EXPECT_TRUE(survives(0, 0, end)) << count;
  EXPECT_TRUE(survives(0, O_SYNC, [](pmfuse_fs*, int) { _exit(0); }));
  EXPECT_TRUE(survives(PMFUSE_SYNC, 0, [](pmfuse_fs*, int) { _exit(0); }));
}

}  // namespace
}  // namespace pmfuse::client
