// Pausing programs, as snapshots and reads on a full pool do, at awkward moments.

#include <future>
#include <thread>

#include "boundary/fixture.h"
#include "fuse/snapshots/paused_programs.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

void say_ready() {
  std::puts("ready");
  std::fflush(stdout);
}

TEST(ProgramPauses, EndThoughAThreadCallsExecveMeanwhile) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root is sure to be allowed to pause a program");
  for (int round = 0; round < 10; ++round) {
    Child program([&] {
      for (int i = 0; i < 100; ++i) std::thread(pause).detach();
      std::thread([&] {
        say_ready();
        while (read_file("/proc/self/status").find("TracerPid:\t0") != std::string::npos) {
        }
        execlp("sleep", "sleep", "60", nullptr);
      }).join();
      return 1;
    });
    ASSERT_TRUE(eventually([&] { return !program.output().empty(); }));
    auto paused = std::async([&] { PausedPrograms().pause({program.pid()}); });
    const bool has_ended = paused.wait_for(20s) == std::future_status::ready;
    must(::kill(program.pid(), SIGKILL));
    ASSERT_TRUE(has_ended);
  }
}

TEST(ProgramPauses, OfOneProgramTakeTurns) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root is sure to be allowed to pause a program");
  const Child program([] { return pause(); });
  std::optional<PausedPrograms> first(std::in_place);
  ASSERT_TRUE(first->pause({program.pid()}));
  const std::jthread ends_first([&] {
    std::this_thread::sleep_for(10ms);
    first.reset();
  });
  PausedPrograms second;
  EXPECT_TRUE(second.pause({program.pid()}));
  EXPECT_THAT(second.refusals(), testing::IsEmpty());
}

}  // namespace
}  // namespace pmfuse
