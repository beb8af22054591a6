// The workloads do what they report. Nothing here depends on how long anything takes.

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/mounted_pool.h"
#include "systems/posix_file_system.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

using Counts = std::map<std::string, std::uint64_t>;

// Passes calls on, and keeps a count of them for each stretch between two drains.
class Counting final : public FileSystem {
 public:
  explicit Counting(FileSystem& inner) : fs_(inner) {}

  Handle root() override { return fs_.root(); }
  Handle open_directory(Handle at, Name name) override { return fs_.open_directory(at, name); }
  Handle open(Handle at, Name name) override { return count("open").open(at, name); }
  Handle create(Handle at, Name name) override { return count("create").create(at, name); }
  void close(Handle handle) override { count("close").close(handle); }
  void mkdir(Handle at, Name name) override { count("mkdir").mkdir(at, name); }
  void rmdir(Handle at, Name name) override { count("rmdir").rmdir(at, name); }
  void unlink(Handle at, Name name) override { count("unlink").unlink(at, name); }
  void rename(Handle from, Name from_name, Handle to, Name to_name) override {
    count("rename").rename(from, from_name, to, to_name);
  }
  std::uint64_t stat(Handle at, Name path) override { return count("stat").stat(at, path); }
  Handle open_path(Handle at, Name path) override { return count("open").open_path(at, path); }
  void chmod(Handle at, Name path, std::uint32_t permissions) override {
    count("chmod " + std::to_string(std::ranges::count(path, '/') + 1))
        .chmod(at, path, permissions);
  }
  void list(Handle at, Visit visit) override {
    fs_.list(at, [&](std::string_view name, bool is_directory) {
      count("readdir");
      visit(name, is_directory);
    });
  }
  std::size_t read(Handle file, std::uint64_t offset, std::span<std::byte> buffer) override {
    const std::size_t bytes = fs_.read(file, offset, buffer);
    count(bytes == 0 ? "end of file" : "read");
    count("bytes", bytes);
    return bytes;
  }
  void write(Handle file, std::uint64_t offset, std::span<const std::byte> data) override {
    const auto size = static_cast<std::uint64_t>(lseek(static_cast<int>(file), 0, SEEK_END));
    count(offset < size ? "overwrite" : "append");
    count("bytes", data.size()).write(file, offset, data);
  }
  void truncate(Handle file, std::uint64_t size) override {
    count("truncate").truncate(file, size);
  }
  void fsync(Handle file) override { count("fsync").fsync(file); }
  void drain() override { stretches_.emplace_back(); }

  // A phase has a drain on each side, so every second stretch is a timed one.
  Counts timed() const {
    Counts total;
    for (std::size_t i = 1; i < stretches_.size(); i += 2) {
      for (const auto& [call, number] : stretches_[i]) total[call] += number;
    }
    return total;
  }

 private:
  FileSystem& count(const std::string& call, std::uint64_t number = 1) {
    const std::scoped_lock lock(mutex_);
    stretches_.back()[call] += number;
    return fs_;
  }

  FileSystem& fs_;
  std::mutex mutex_;
  std::vector<Counts> stretches_{1};
};

class Workloads : public testing::TestWithParam<unsigned> {
 protected:
  std::pair<std::vector<Measurement>, Counts> run(const Workload& workload) {
    PosixFileSystem posix(directory_.path());
    Counting counting(posix);
    const Sizes sizes{.threads = GetParam(),
                      .files = 36,
                      .data_bytes = 3 << 20,
                      .block_bytes = 64 << 10,
                      .rounds = 2,
                      .time_limit = std::chrono::milliseconds(2),
                      .latency = true};
    std::vector<Measurement> measurements = run_workload(workload, counting, sizes);
    EXPECT_TRUE(std::filesystem::is_empty(directory_.path()));
    return {std::move(measurements), counting.timed()};
  }

  TestDirectory directory_;
};

std::vector<std::string> calls_behind(const std::string& operation) {
  static const std::map<std::string, std::vector<std::string>> kCalls = {
      {"create", {"create", "close"}},
      {"append-fsync", {"append", "fsync"}},
      {"overwrite-fsync", {"overwrite", "fsync"}},
      {"overwrite-shared", {"overwrite"}},
      {"stream-write", {"append"}},
      {"stream-read", {"read"}}};
  return kCalls.contains(operation) ? kCalls.at(operation) : std::vector{operation};
}

TEST_P(Workloads, TimeExactlyTheCallsThatTheyReport) {
  EXPECT_EQ(fxmark_workloads().size(), 19);
  for (const auto group : {call_workloads(), fxmark_workloads()}) {
    for (const Workload& workload : group) {
      SCOPED_TRACE(workload.name);
      const auto [measurements, timed] = run(workload);
      Counts reported;
      for (const Measurement& measurement : measurements) {
        EXPECT_GE(measurement.operations, GetParam());
        for (const std::string& call : calls_behind(measurement.operation))
          reported[call] += measurement.operations;
        if (measurement.bytes != 0) reported["bytes"] += measurement.bytes;
      }
      EXPECT_FALSE(reported.empty());
      EXPECT_EQ(timed, reported);
    }
  }
}

TEST_P(Workloads, OpenAndChmodTimeNoneOfTheWalksThatWarmTheCaches) {
  const auto timed_in = [&](std::string_view name) {
    const std::span<const Workload> workloads = path_workloads();
    return run(*std::ranges::find(workloads, name, &Workload::name)).second;
  };
  EXPECT_EQ(timed_in("open-deep"), (Counts{{"open", 72}, {"close", 72}}));
  const std::uint64_t each = 2ULL * GetParam();
  EXPECT_EQ(timed_in("chmod"),
            (Counts{{"chmod 1", each}, {"chmod 2", each}, {"chmod 3", each}, {"chmod 4", each}}));
}

TEST_P(Workloads, ServersFollowTheirLoops) {
  const Counts fileserver = {{"create", 1}, {"open", 2},   {"close", 3}, {"write", 2},
                             {"read", 1},   {"unlink", 1}, {"stat", 1}};
  const std::map<std::string_view, Counts> loops = {
      {"fileserver", fileserver},
      {"fileserver-1k", fileserver},
      {"webserver", {{"open", 10}, {"read", 10}, {"close", 10}, {"write", 1}}},
      {"webproxy",
       {{"unlink", 1}, {"create", 1}, {"write", 1}, {"open", 5}, {"read", 5}, {"close", 6}}},
      {"varmail",
       {{"unlink", 1},
        {"create", 1},
        {"write", 2},
        {"fsync", 2},
        {"open", 2},
        {"read", 2},
        {"close", 3}}}};
  ASSERT_EQ(filebench_workloads().size(), loops.size());
  for (const Workload& workload : filebench_workloads()) {
    SCOPED_TRACE(workload.name);
    auto [measurements, timed] = run(workload);
    const std::uint64_t steps = measurements.at(0).latency.count();
    // Reading a whole file is one operation, and ends at the end of the file.
    timed["read"] = timed["end of file"];
    timed["write"] = timed["append"] + timed["overwrite"];
    std::uint64_t operations = 0;
    for (const auto& [call, number] : loops.at(workload.name)) {
      EXPECT_EQ(timed[call], number * steps) << call;
      operations += number * steps;
    }
    EXPECT_GE(steps, GetParam());
    EXPECT_EQ(measurements[0].operations, operations);
  }
}

TEST_P(Workloads, AFailureOnAnyThreadEndsTheTrialAndLeavesNothing) {
  const Workload failing{"failing", "", [](Trial& trial) {
                           trial.fs.mkdir(trial.directory, "litter");
                           trial.measure({"unlink", 1}, [&](unsigned thread, std::uint64_t) {
                             if (thread + 1 == trial.sizes.threads)
                               trial.fs.unlink(trial.directory, "missing");
                           });
                         }};
  EXPECT_THAT([&] { run(failing); },
              testing::ThrowsMessage<Failure>("unlink missing: No such file or directory"));
  EXPECT_TRUE(std::filesystem::is_empty(directory_.path()));
}

INSTANTIATE_TEST_SUITE_P(Threads, Workloads, testing::Values(1U, 3U),
                         testing::PrintToStringParamName());

TEST(Histogram, GivesQuantilesWithinItsPrecision) {
  Histogram all;
  Histogram even;
  for (int i = 1; i <= 100'000; ++i) (i % 2 == 0 ? even : all).add(std::chrono::nanoseconds(i));
  all.merge(even);
  EXPECT_EQ(all.quantile_ns(0), 1);
  EXPECT_EQ(all.quantile_ns(0.001), 100);
  EXPECT_EQ(all.quantile_ns(1), 100'000);
  for (const double share : {0.01, 0.5, 0.9}) {
    EXPECT_GE(all.quantile_ns(share), share * 100'000);
    EXPECT_LE(all.quantile_ns(share), share * 101'600);
  }
}

}  // namespace
}  // namespace pmfuse::bench
