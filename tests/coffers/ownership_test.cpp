// An inode is the kernel's or the clients', and programs on the mount cannot tell which.

#include <sys/inotify.h>

#include <thread>

#include "coffers/client.h"

namespace pmfuse {
namespace {

class InodeOwner : public MountTest {
 protected:
  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    mount_.emplace("", 32 * kMebi);
    must(mkdir(path("").c_str(), 0755));
    client_.emplace(path(""));
  }

  std::string path(const std::string& name) const { return *mount_ / ("d/" + name); }
  Finished shell(const std::string& script) const { return run_shell(script, path("")); }
  Result<Stat> try_to_make(std::string_view name) const {
    return (*client_)(&Engine::create, client_->root(), name, S_IFREG | 0644U, Creator(), 0U);
  }
  Descriptor watch(const std::string& name) const {
    Descriptor watcher(must(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)));
    must(inotify_add_watch(watcher.get(), path(name).c_str(), IN_MODIFY | IN_CREATE));
    return watcher;
  }

  std::optional<MountedPool> mount_;
  std::optional<TestClient> client_;
};

TEST_F(InodeOwner, NoCachedNameListingOrAttributeHidesAClientsChange) {
  const TestClient& client = *client_;
  const Descriptor keeps_it_held = open_file(path(""), O_DIRECTORY);
  const std::string show =
      "ls -A; for n in a link sub/inner; do stat -c '%n %s' $n 2>/dev/null || :; done; stat -c %h "
      ".";
  ASSERT_THAT(shell(show), Prints("2\n"));
  const Ino file = client.make_file("a", "text");
  client(&Engine::symlink, client.root(), "link", "one", Creator()).value();
  ASSERT_THAT(shell(show), Prints("a\nlink\na 4\nlink 3\n2\n"));

  const Descriptor held = open_file(path("a"), O_PATH);
  client.append(file, " and more").value();
  struct stat status {};
  must(fstat(held.get(), &status));
  EXPECT_EQ(status.st_size, 13);
  client.make(client.make(client.root(), "sub", S_IFDIR | 0755), "inner", S_IFREG | 0644);
  EXPECT_THAT(shell(show), Prints("a\nlink\nsub\na 13\nlink 3\nsub/inner 0\n3\n"));
}

TEST_F(InodeOwner, NoCachedPageHidesAClientsWrite) {
  const Ino file = client_->make_file("file", "");
  const Descriptor keeps_it_held = open_file(path("file"), O_PATH);
  for (const std::string content : {"first", "other", "third"}) {
    ASSERT_TRUE(eventually([&] { return client_->write(file, content).has_value(); }));
    const Descriptor opened = open_file(path("file"), O_RDONLY);
    EXPECT_EQ(content_of(opened), content);
    EXPECT_EQ(client_->write(file, "stale").error(), kUseTheMount);
    EXPECT_TRUE(client_->may_read(file));
  }
}

TEST_F(InodeOwner, AProgramRunsAndIsReplaced) {
  const Ino file = client_->make_file("program", read_file("/bin/true"), 0755);
  EXPECT_EQ(shell("./program").status, 0);
  ASSERT_TRUE(
      eventually([&] { return client_->write(file, read_file("/bin/false")).has_value(); }));
  EXPECT_EQ(shell("./program").status, 1);
}

TEST_F(InodeOwner, AppendsFromBothSidesLoseNothing) {
  const Ino file = client_->make_file("log", "");
  const Descriptor keeps_it_held = open_file(path("log"), O_PATH);
  for (const char* letter : {"A", "B", "C"}) {
    ASSERT_TRUE(eventually([&] { return client_->append(file, "-").has_value(); }));
    const Descriptor once = open_file(path("log"), O_WRONLY | O_APPEND);
    EXPECT_EQ(client_->append(file, "!").error(), kUseTheMount);
    must(write(once.get(), letter, 1));
    EXPECT_EQ(lseek(once.get(), 0, SEEK_CUR), stat_of(path("log")).st_size);
  }
  EXPECT_EQ(read_file(path("log")), "-A-B-C");
}

TEST_F(InodeOwner, ANameThatTheKernelKnowsIsRemovedOnlyThroughTheMount) {
  write_file(path("file"), "text");
  const Descriptor held = open_file(path("file"), O_PATH);
  EXPECT_EQ((*client_)(&Engine::unlink, client_->root(), "file").error(), kUseTheMount);
}

TEST_F(InodeOwner, AWatchedInodeStaysTheKernels) {
  const Ino file = client_->make_file("file", "");
  {
    const Descriptor watcher = watch("file");
    EXPECT_EQ(client_->write(file, "text").error(), kUseTheMount);
  }
  EXPECT_TRUE(eventually([&] { return client_->write(file, "text").has_value(); }));
}

// Otherwise a rename could replace another user's new file.
TEST_F(InodeOwner, AStickyDirectoryIsNotLeased) {
  const Descriptor keeps_it_held = open_file(path(""), O_DIRECTORY);
  ASSERT_TRUE(try_to_make("before"));
  must(fchmod(keeps_it_held.get(), 01777));
  EXPECT_EQ(try_to_make("after").error(), kUseTheMount);
}

TEST_F(InodeOwner, AClientsOwnQuestionsEndALeaseOnlyIfItMakesNoChanges) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can be sure to see what a caller is doing");
  const Descriptor directory = open_file(path(""), O_DIRECTORY);
  const auto is_leased_after_questions = [&](int count) {
    struct stat status {};
    while (count-- > 0) must(fstat(directory.get(), &status));
    const Attachment::Call call(client_->attachment());
    return client_->attachment().may_change_content(client_->root());
  };
  for (int i = 0; i < 300; ++i) {
    ASSERT_TRUE(try_to_make(std::to_string(i)));
    ASSERT_TRUE(is_leased_after_questions(2));
  }
  // Those changes count for 10 ms. Then the limit is 32, which a busy machine may not reach.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  for (int attempt = 0; attempt < 20; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    if (!is_leased_after_questions(200)) break;
    ASSERT_GT(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(30));
  }
}

TEST_F(InodeOwner, ANewWatchEndsALease) {
  const Descriptor keeps_it_held = open_file(path(""), O_DIRECTORY);
  ASSERT_TRUE(try_to_make("before"));
  const Descriptor watcher = watch("");
  EXPECT_EQ(try_to_make("after").error(), kUseTheMount);
}

TEST_F(InodeOwner, ClientsOverwriteOneFileSideBySideAndNeverMix) {
  constexpr std::size_t kBytes = 20'000;
  const Ino file = client_->make_file("file", std::string(3 * kBytes, '-'));
  const TestClient other(path(""));
  other(&Engine::lookup, other.root(), "file").value();
  const auto fill = [&](const TestClient& client, std::uint64_t part, char letter) {
    const std::string text(kBytes, letter);
    client(&Engine::write, file, part * kBytes, std::as_bytes(std::span(text)), true).value();
  };
  for (int round = 0; round < 300; ++round) {
    const char first = static_cast<char>('a' + round % 26);
    const char second = static_cast<char>('A' + round % 26);
    std::atomic<int> ready = 0;
    const auto work = [&](const TestClient& client, std::uint64_t own_part, char letter) {
      for (++ready; ready != 2;) std::this_thread::yield();
      fill(client, 1, letter);
      fill(client, own_part, letter);
    };
    std::jthread rival([&] { work(other, 2, second); });
    work(*client_, 0, first);
    rival.join();
    std::string found(3 * kBytes, 0);
    other(&Engine::read, file, 0U, std::as_writable_bytes(std::span(found)), true).value();
    ASSERT_TRUE(found[kBytes] == first || found[kBytes] == second);
    ASSERT_TRUE(found == std::string(kBytes, first) + std::string(kBytes, found[kBytes]) +
                             std::string(kBytes, second));
  }
}

class SharedMode : public MountTest {};

TEST_F(SharedMode, LastsOnlyWhileThereAreClients) {
  const MountedPool mount(kLazy);
  int made = 0;
  const auto is_deferred = [&] {
    must(mkdir((mount / std::to_string(++made)).c_str(), 0755));
    return statistic(mount.path(), "backlog.records") > 0;
  };
  EXPECT_TRUE(is_deferred());
  {
    const TestClient client(mount.path());
    EXPECT_FALSE(is_deferred());
  }
  EXPECT_TRUE(eventually(is_deferred));
}

}  // namespace
}  // namespace pmfuse
