// pmfuse-bench and the floor, as programs.

#include <filesystem>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "control/client.h"
#include "support/mounted_pool.h"
#include "systems/posix_file_system.h"
#include "systems/server.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

Finished bench(const std::string& arguments) {
  return run_shell(
      "pmfuse-bench --files 20 --data 1M --rounds 1 --repeats 1 --seconds 0.002 "
      "--pool-size 32M " +
      arguments);
}

class BenchProgram : public MountTest {};

TEST_F(BenchProgram, PrintsEachCallInProcessThroughTheMountAndOnTmpfs) {
  const Finished finished = bench("--system engine,pmfuse,tmpfs calls recovery");
  ASSERT_EQ(finished.status, 0) << finished;
  EXPECT_THAT(finished.output, ContainsRegex("engine +pmfuse +tmpfs\n"));
  for (const std::string call : {"create", "unlink", "mkdir", "rmdir", "rename", "append", "read"})
    EXPECT_THAT(finished.output, ContainsRegex(call + "( +[0-9.]+){3}\n"));
  EXPECT_THAT(finished.output, ContainsRegex("recovery mount( +[0-9.]+){2} +-\n"));
}

TEST(BenchAgeing, AnAgedPoolCanBeFilledByEitherCoffer) {
  const Finished finished = bench("--system engine ageing");
  ASSERT_EQ(finished.status, 0) << finished;
  EXPECT_THAT(finished.output, ContainsRegex("fileserver-aged +[0-9.]+\n"));
  // In a pool this small, the superblock's extent and a coffer's home weigh a lot.
  for (const std::string fill : {"top-up", "second-coffer", "refill"})
    EXPECT_THAT(finished.output, ContainsRegex(fill + " filled_share +0\\.[89]"));
}

TEST_F(BenchProgram, OpensAndChmodsByPathInProcessAndThroughTheMount) {
  const Finished finished = bench("--system engine,direct,pmfuse open-deep chmod");
  ASSERT_EQ(finished.status, 0) << finished;
  for (const std::string call : {"open-deep", "chmod-depth-1", "chmod-depth-4"})
    EXPECT_THAT(finished.output, ContainsRegex(call + "( +[0-9.]+){3}\n"));
}

TEST_F(BenchProgram, TimesTheLibraryAndTwoProcessesWhereTheyCanShare) {
  const Finished finished = bench("--system library,direct,tmpfs calls paths processes");
  ASSERT_EQ(finished.status, 0) << finished;
  for (const std::string call : {"create", "append", "stat-deep", "stat-random", "rename-hot"})
    EXPECT_THAT(finished.output, ContainsRegex(call + "( +[0-9.]+){3}\n"));
  for (const std::string call : {"create-alone", "create-shared", "append-shared"})
    EXPECT_THAT(finished.output, ContainsRegex(call + " +-( +[0-9.]+){2}\n"));
}

TEST_F(BenchProgram, UnderThePreloadLibraryEveryWorkloadStaysDirect) {
  const Finished finished = MountedPool().shell(
      "pmfusectl coffer create --direct c; pmfusectl run --stats --eager -- pmfuse-bench filetest "
      "dirtest "
      "--files 1000 --rounds 1 --repeats 1 --dir direct=$PWD/c");
  ASSERT_EQ(finished.status, 0) << finished;
  // A thousand each of unlink, mkdir and rmdir, and a few to set up.
  EXPECT_THAT(finished.output, ContainsRegex("change a name +30[0-9][0-9]\n"));
}

TEST(BenchArguments, AMistakeIsExplained) {
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"nothing", "no workload 'nothing'"},
           {"-s nothing", "no system 'nothing'"},
           {"--dir /tmp", "give NAME=PATH"},
           {"--dir a=/no/such", "not a directory"},
           {"-s tmpfs,tmpfs", "two systems"},
           {"-t 0", "--threads 0"},
           {"--checksums no", "give on or off"},
           {"--block 0", "must not be 0"},
           {"-s tmpfs --flush-delay 1", "cannot slow tmpfs"},
           {"-o nothing", "no such option"}}) {
    const Finished finished = bench(arguments);
    EXPECT_EQ(finished.status, 2) << arguments;
    EXPECT_THAT(finished.output, HasSubstr(message));
  }
}

TEST(BenchArguments, ASystemThatFailsDoesNotStopTheOthers) {
  const Finished finished = bench("append -s engine,tmpfs --block 40M");
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.output, HasSubstr("engine: write: No space left on device; use a larger"));
  EXPECT_THAT(finished.output, ContainsRegex("tmpfs\nappend +[0-9.]+\n"));
}

TEST(BenchArguments, AnInterruptedRunLeavesNothing) {
  const TestDirectory directory;
  Child child({built_program("pmfuse-bench"), "DRBL", "--seconds", "100", "--dir",
               "here=" + directory.path()});
  while (std::filesystem::is_empty(directory.path()) && !child.has_exited())
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  child.signal(SIGINT);
  EXPECT_EQ(child.wait().status, 128 + SIGINT);
  EXPECT_TRUE(std::filesystem::is_empty(directory.path()));
}

// What a workload makes the kernel send, leaving out what it sends at moments of its own choosing.
std::map<std::string, std::uint64_t> requests_of(const std::string& mount_point) {
  PosixFileSystem fs(mount_point);
  const Sizes sizes{.files = 50,
                    .data_bytes = 1 << 20,
                    .block_bytes = 64 << 10,
                    .rounds = 2,
                    .time_limit = std::chrono::hours(1)};
  for (const Workload& workload : call_workloads()) run_workload(workload, fs, sizes);

  const std::string stats = must(ask_daemon(mount_point, {kStatsCommand}));
  std::istringstream members(stats.substr(stats.find('{', stats.find(R"("requests")")) + 1));
  std::map<std::string, std::uint64_t> requests;
  std::string name;
  for (char separator = ','; separator == ',' && members >> std::quoted(name);)
    members >> separator >> requests[name] >> separator;
  for (const char* varying : {"forget", "batch_forget", "read", "ioctl"}) requests.erase(varying);
  return requests;
}

class Floor : public MountTest, public testing::WithParamInterface<std::string> {};

TEST_P(Floor, GetsTheSameRequestsAsTheDaemon) {
  const std::string options = "cache=" + GetParam();
  const MountedPool daemon(options);
  const TestDirectory directory;
  const Server floor({built_program("pmfuse-floor"), "-o", options, directory.path()},
                     directory.path());
  const auto expected = requests_of(daemon.path());
  ASSERT_GE(expected.at("rename"), 100);
  EXPECT_EQ(requests_of(directory.path()), expected);
}

INSTANTIATE_TEST_SUITE_P(Cache, Floor, testing::Values("writethrough", "none"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace pmfuse::bench
