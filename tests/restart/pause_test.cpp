// Finding a moment at which no work is in hand.

#include "base/pause.h"

#include <atomic>
#include <list>
#include <thread>

#include "restart/fixture.h"

namespace pmfuse {
namespace {

TEST(Pause, HoldsNewWorkBackButNotWhatAPieceHasPassedOn) {
  {
    const ActiveWork passed_on{ActiveWork::Continuing()};
    EXPECT_FALSE(try_pause({}));
  }
  ASSERT_TRUE(try_pause({}));
  std::atomic<bool> is_paused = true;
  const std::jthread worker([&] {
    const ActiveWork work;
    EXPECT_FALSE(is_paused);
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  is_paused = false;
  end_pause();
}

class BusyRestart : public MountTest {};

// Each rename waits for the WRITEs of its file's dirty pages, and one always is waiting.
TEST_F(BusyRestart, ManyRenamesThatWaitForTheKernelDoNotKeepItOff) {
  const MountedPool mount;
  constexpr int kRenamers = 32;
  std::atomic<int> started = 0;
  const auto keep_renaming = [&](const std::stop_token& stop, const std::string& directory) {
    must(mkdir(directory.c_str(), 0755));
    std::array<std::string, 2> names = {directory + "/a", directory + "/b"};
    const FileMapping mapping(make_sparse(names[0], 16 * kPage));
    for (++started; !stop.stop_requested(); std::swap(names[0], names[1])) {
      for (off_t at = 0; at < mapping.size(); at += kPage) mapping.store(at, "dirty");
      ASSERT_EQ(rename(names[0].c_str(), names[1].c_str()), 0);
    }
  };
  Child renamers([&] {
    std::list<std::jthread> threads;
    for (int i = 0; i < kRenamers; ++i)
      threads.emplace_back(keep_renaming, mount / std::to_string(i));
    eventually([&] { return started == kRenamers; });
    std::puts("ready");
    std::fflush(stdout);
    eventually([&] { return access((mount / "stop").c_str(), F_OK) == 0; });
    threads.clear();
    return HasFailure() ? 1 : 0;
  });
  ASSERT_TRUE(eventually([&] { return renamers.output().starts_with("ready"); }));
  for (int round = 0; round < 2; ++round) EXPECT_THAT(try_restart(mount), Succeeds());
  write_file(mount / "stop", "");
  EXPECT_THAT(renamers.wait(), Succeeds());
}

}  // namespace
}  // namespace pmfuse
