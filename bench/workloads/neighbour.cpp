// What a noisy neighbour costs a careful writer, in the same coffer and in one of its own. On a
// file system without coffers both are plain directories, so the two phases should agree.

#include <future>

#include "workloads/fixtures.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

constexpr std::uint64_t kFloodFiles = 32;
constexpr std::size_t kFloodFileBytes = 4096;
// Starting the log afresh this seldom keeps the truncate out of the 99th percentile.
constexpr std::uint64_t kLogBlocks = 1024;

// Unpacks a tree, renames it into place and removes it, as a package manager does, with no fsync.
// The rename is what an fsync in the same coffer must wait for, with all that came before it.
void flood(FileSystem& fs, Handle directory, Clock::time_point end) {
  const Names names = make_names("file", kFloodFiles);
  const Buffer content(kFloodFileBytes);
  while (Clock::now() < end) {
    stop_if_interrupted();
    fs.mkdir(directory, "unpacking");
    const Opened tree(fs, fs.open_directory(directory, "unpacking"));
    for (const std::string& name : names) {
      const Opened file(fs, fs.create(tree, name));
      fs.write(file, 0, content.bytes());
    }
    fs.rename(directory, "unpacking", directory, "installed");
    for (const std::string& name : names) fs.unlink(tree, name);
    fs.rmdir(directory, "installed");
  }
}

// Each step appends a block to the thread's log, and fsyncs it.
void measure_log(Trial& trial, const std::string& operation, Handle home,
                 std::optional<Handle> flooded) {
  FileSystem& fs = trial.fs;
  const std::vector<Buffer> blocks = make_buffers(trial, trial.sizes.block_bytes);
  std::vector<Opened> logs;
  for (const std::string& name : make_names(operation, trial.sizes.threads)) {
    logs.emplace_back(fs, fs.create(home, name));
  }
  std::future<void> neighbour;
  const Phase phase{.operation = operation,
                    .steps = kEndless,
                    .stops_at_time_limit = true,
                    .bytes_per_step = trial.sizes.block_bytes,
                    .times_each_step = true};
  trial.measure(phase, [&](unsigned thread, std::uint64_t index) {
    if (flooded && thread == 0 && index == 0) {
      const auto end = Clock::now() + std::chrono::ceil<Clock::duration>(trial.sizes.time_limit);
      neighbour = std::async(std::launch::async, flood, std::ref(fs), *flooded, end);
    }
    if (index % kLogBlocks == 0) fs.truncate(logs[thread], 0);
    fs.write(logs[thread], index % kLogBlocks * trial.sizes.block_bytes, blocks[thread].bytes());
    fs.fsync(logs[thread]);
  });
  if (neighbour.valid()) neighbour.get();
}

void run_neighbour(Trial& trial) {
  FileSystem& fs = trial.fs;
  const auto in_coffer = [&](const std::string& name, absl::FunctionRef<void(Handle)> use) {
    fs.create_coffer(trial.directory, name);
    try {
      use(Opened(fs, fs.open_directory(trial.directory, name)));
    } catch (const Failure&) {
      fs.delete_coffer(trial.directory, name);
      throw;
    }
    fs.delete_coffer(trial.directory, name);
  };
  in_coffer("writer", [&](Handle writer) {
    measure_log(trial, "fsync-alone", writer, std::nullopt);
    fs.mkdir(writer, "neighbour");
    measure_log(trial, "fsync-one-coffer", writer,
                Opened(fs, fs.open_directory(writer, "neighbour")));
    in_coffer("neighbour", [&](Handle neighbour) {
      measure_log(trial, "fsync-two-coffers", writer, neighbour);
    });
  });
}

constexpr Workload kCofferWorkloads[] = {
    {"neighbour", "Append and fsync beside a flood, in one coffer and in two", run_neighbour},
};

}  // namespace

std::span<const Workload> coffer_workloads() { return kCofferWorkloads; }

}  // namespace pmfuse::bench
