// A coffer through the mount, while clients are attached to it.

#include <future>
#include <latch>

#include "coffers/client.h"

namespace pmfuse {
namespace {

class SharedCoffer : public MountTest {};

// Were an open to drop the pages, one could be read back just ahead of a write, and stay stale.
TEST_F(SharedCoffer, AFollowerSeesOnlyWhatWasAppendedWhileOthersComeAndGo) {
  constexpr std::size_t kAppends = 1000;
  const DirectMount d;
  const Descriptor follower = open_file(d / "log", O_RDONLY | O_CREAT);
  std::atomic<bool> is_done = false;
  auto visitor = std::async(std::launch::async, [&] {
    while (!is_done) read_file(d / "log");
  });
  auto appender = std::async(std::launch::async, [&] {
    const Descriptor log = open_file(d / "log", O_WRONLY | O_APPEND);
    for (std::size_t i = 0; i < kAppends; ++i) must(write(log.get(), "x", 1));
  });
  std::string seen(kAppends, '\0');
  for (std::size_t done = 0; done < kAppends;) {
    done += must(read(follower.get(), &seen[done], kAppends - done));
  }
  is_done = true;
  visitor.get();
  appender.get();
  EXPECT_EQ(seen.find_first_not_of('x'), std::string::npos);
}

TEST_F(SharedCoffer, StoresThroughAMappingAreThereWhenTheClientMayReadAgain) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino ino = client.make_file("file", "text");
  void* const page =
      mmap(nullptr, 4, PROT_WRITE, MAP_SHARED, open_file(d / "file", O_RDWR).get(), 0);
  ASSERT_NE(page, MAP_FAILED);
  std::memcpy(page, "TEXT", 4);
  EXPECT_FALSE(client.may_read(ino));
  munmap(page, 4);
  ASSERT_TRUE(eventually([&] { return client.may_read(ino); }));
  std::string content(4, '\0');
  client(&Engine::read, ino, 0U, std::as_writable_bytes(std::span(content)), false).value();
  EXPECT_EQ(content, "TEXT");
}

TEST_F(SharedCoffer, CreatingNeverFailsBecauseAClientGotThereFirst) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino root = client.root();
  std::atomic<bool> is_done = false;
  auto rival = std::async(std::launch::async, [&] {
    while (!is_done) {
      std::ignore = client(&Engine::unlink, root, "file");
      std::this_thread::yield();
      if (const auto made = client(&Engine::create, root, "file", S_IFREG | 0644U, Creator(), 0U))
        client(&Engine::forget, made->ino, 1U);
      std::this_thread::yield();
    }
  });
  for (int i = 0; i < 1000 && !HasFailure(); ++i) {
    EXPECT_TRUE(Descriptor(open((d / "file").c_str(), O_RDWR | O_CREAT | O_TRUNC, 0644)))
        << std::strerror(errno);
    if (unlink((d / "file").c_str()) != 0) {
      EXPECT_EQ(errno, ENOENT);
    }
  }
  is_done = true;
  rival.get();
}

TEST_F(SharedCoffer, AnyoneCanUseTheSpaceThatAClientFreesAtOnce) {
  const DirectMount d;
  const TestClient client(d.path());
  const std::string large(space_of(d.path()).f_bavail * kPageBytes * 2 / 3, 'x');
  const auto fill_and_remove = [&] {
    const Ino file = client.make(client.root(), "own", S_IFREG | 0644);
    EXPECT_TRUE(client(&Engine::allocate, file, 0, FilePosition(0), large.size()));
    must_succeed(client(&Engine::unlink, client.root(), "own"));
    client(&Engine::forget, file, 1U);
  };
  fill_and_remove();
  fill_and_remove();
  for (const std::string& path : {d / "here", d.mount / "elsewhere"}) {
    write_file(path, large);
    EXPECT_EQ(std::filesystem::file_size(path), large.size());
    must(unlink(path.c_str()));
    ASSERT_TRUE(
        eventually([&] { return space_of(d.path()).f_bavail * kPageBytes > large.size(); }));
    fill_and_remove();
  }
}

TEST_F(SharedCoffer, AttachingAndDfLookAtNoNameThatTheKernelKnows) {
  const DirectMount d;
  ASSERT_THAT(d.shell("seq 500 | xargs touch; rm 1; df . >/dev/null"), Succeeds());
  const std::uint64_t before = statistic(d.path(), "operations.lookup");
  const TestClient client(d.path());
  space_of(d.path());
  EXPECT_LT(statistic(d.path(), "operations.lookup") - before, 50U);
}

TEST_F(SharedCoffer, CallersStuckBehindAClientLeaveWorkersForTheOthers) {
  constexpr int kStuck = 8;
  const DirectMount d("threads=2");
  const TestClient client(d.path());
  std::latch resume(1);
  std::vector<std::future<void>> tasks;
  std::atomic<int> written = 0;
  for (int i = 0; i < kStuck; ++i) {
    const Ino ino = client.make_file(std::to_string(i), "text");
    auto file = std::make_shared<Descriptor>(open_file(d / std::to_string(i), O_WRONLY));
    std::latch locked(1);
    const auto stand_still = [&resume, &locked](std::span<const iovec> /*pieces*/) {
      locked.count_down();
      resume.wait();
    };
    tasks.push_back(std::async(std::launch::async, [&client, ino, stand_still] {
      must_succeed(client(&Engine::read_in_place, ino, 0U, 4U, stand_still, true));
    }));
    locked.wait();
    tasks.push_back(std::async(std::launch::async, [&written, file] {
      written += static_cast<int>(must(pwrite(file->get(), "!", 1, 4)));
    }));
  }
  EXPECT_TRUE(eventually([&] {
    return space_of(d.mount.path()).f_blocks != 0 &&
           statistic(d.mount.path(), "requests.write") == kStuck;
  }));
  EXPECT_THAT(d.mount.shell("echo text > file; sync file; rm file; df . > /dev/null; ls"),
              Prints("d\n"));
  EXPECT_GT(statistic(d.mount.path(), "spare_threads"), kStuck - 2);
  EXPECT_EQ(written, 0);
  resume.count_down();
  for (std::future<void>& task : tasks) task.get();
  EXPECT_EQ(written, kStuck);
}

TEST_F(SharedCoffer, AnAttachedClientIsListedAndKeepsItsCoffer) {
  DirectMount d;
  {
    const TestClient client(d.path());
    client.make_file("file", "text");
    EXPECT_EQ(listed(d.mount, "/d", "clients"), "1");
    EXPECT_THAT(d.mount.shell("pmfusectl coffer delete --force d"), FailsWith(1, "direct client"));
    EXPECT_THAT(d.mount.shell("pmfusectl compact ."),
                FailsWith(1, "skipped the coffer /d: direct"));
    EXPECT_THAT(d.mount.shell("pmfusectl coffer check --repair d").output,
                testing::StartsWith("/d: clean; 1 file"));
    EXPECT_EQ(read_file(d / "file"), "text");
  }
  ASSERT_TRUE(eventually([&] { return listed(d.mount, "/d", "clients") == "0"; }));
  d.mount.remount("nodirect");
  EXPECT_FALSE(Attachment::attach(d.path()));
  d.mount.remount("direct");
  EXPECT_THAT(d.mount.shell("cat d/file; pmfusectl coffer delete --force d"), Prints("text"));
  expect_sound(d.mount);
}

}  // namespace
}  // namespace pmfuse
