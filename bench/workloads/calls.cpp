// One kind of call at a time, a fixed number of times. filetest and dirtest are those of the SoupFS
// paper. Unless a workload says otherwise, each thread has its own directory or file.

#include "workloads/fixtures.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

constexpr std::uint64_t kStreamBlockBytes = 1 << 20;

void filetest(Trial& trial) {
  const auto directories = make_directories(trial, Sharing::kPrivate);
  const auto names = make_thread_names(trial);
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    trial.measure({"create", files_each(trial)}, [&](unsigned thread, std::uint64_t i) {
      create_empty(trial.fs, directories[thread], names[thread][i]);
    });
    trial.measure({"unlink", files_each(trial)}, [&](unsigned thread, std::uint64_t i) {
      trial.fs.unlink(directories[thread], names[thread][i]);
    });
  }
}

void dirtest(Trial& trial) {
  const auto directories = make_directories(trial, Sharing::kPrivate);
  const auto names = make_thread_names(trial, "dir");
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    trial.measure({"mkdir", files_each(trial)}, [&](unsigned thread, std::uint64_t i) {
      trial.fs.mkdir(directories[thread], names[thread][i]);
    });
    trial.measure({"rmdir", files_each(trial)}, [&](unsigned thread, std::uint64_t i) {
      trial.fs.rmdir(directories[thread], names[thread][i]);
    });
  }
}

void rename(Trial& trial) {
  const auto directories = make_directories(trial, Sharing::kPrivate);
  auto from = make_thread_names(trial);
  auto to = make_thread_names(trial, "new");
  populate(trial, directories, from);
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    trial.measure({"rename", files_each(trial)}, [&](unsigned thread, std::uint64_t i) {
      trial.fs.rename(directories[thread], from[thread][i], directories[thread], to[thread][i]);
    });
    from.swap(to);
  }
}

void stat(Trial& trial) {
  const auto directories = make_directories(trial, Sharing::kPrivate);
  const auto names = make_thread_names(trial);
  populate(trial, directories, names);
  const auto step = [&](unsigned thread, std::uint64_t i) {
    trial.fs.stat(directories[thread], names[thread][i]);
  };
  trial.prepare(files_each(trial), step);  // Fills the kernel's caches.
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round)
    trial.measure({"stat", files_each(trial)}, step);
}

// One pass over each thread's share of the data.
Phase pass(const Trial& trial, std::string operation, std::uint64_t block_bytes) {
  return {.operation = std::move(operation),
          .steps = blocks_each(trial, block_bytes),
          .bytes_per_step = block_bytes};
}

void empty(Trial& trial, const std::vector<Opened>& files) {
  for (const Opened& file : files) trial.fs.truncate(file, 0);
}

template <bool kFsync>
void append(Trial& trial) {
  const std::uint64_t block = trial.sizes.block_bytes;
  const auto files = make_files(trial, Sharing::kPrivate, 0);
  const auto buffers = make_buffers(trial, block);
  Phase phase = pass(trial, kFsync ? "append-fsync" : "append", block);
  phase.stops_at_time_limit = kFsync;  // A disk would take minutes.
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    trial.measure(phase, [&](unsigned thread, std::uint64_t i) {
      trial.fs.write(files[thread], i * block, buffers[thread].bytes());
      if (kFsync) trial.fs.fsync(files[thread]);
    });
    empty(trial, files);
  }
}

template <Sharing kSharing>
void overwrite(Trial& trial) {
  constexpr bool kShared = kSharing == Sharing::kShared;
  const std::uint64_t block = trial.sizes.block_bytes;
  const Phase phase = pass(trial, kShared ? "overwrite-shared" : "overwrite", block);
  const std::uint64_t range = phase.steps * block;
  const auto files = make_files(trial, kSharing, kShared ? range * trial.sizes.threads : range);
  const auto buffers = make_buffers(trial, block);
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    trial.measure(phase, [&](unsigned thread, std::uint64_t i) {
      const std::uint64_t start = kShared ? thread * range : 0;
      trial.fs.write(files[thread], start + i * block, buffers[thread].bytes());
    });
  }
}

void read(Trial& trial) {
  const std::uint64_t block = trial.sizes.block_bytes;
  const Phase phase = pass(trial, "read", block);
  const auto files = make_files(trial, Sharing::kPrivate, phase.steps * block);
  const auto buffers = make_buffers(trial, block);
  const auto step = [&](unsigned thread, std::uint64_t i) {
    read_exactly(trial.fs, files[thread], i * block, buffers[thread]);
  };
  trial.prepare(phase.steps, step);  // Fills the kernel's caches.
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) trial.measure(phase, step);
}

void stream(Trial& trial) {
  constexpr std::uint64_t kBlock = kStreamBlockBytes;
  const auto files = make_files(trial, Sharing::kPrivate, 0);
  const auto buffers = make_buffers(trial, kBlock);
  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    trial.measure(pass(trial, "stream-write", kBlock), [&](unsigned thread, std::uint64_t i) {
      trial.fs.write(files[thread], i * kBlock, buffers[thread].bytes());
    });
    for (const Opened& file : files) trial.fs.drop_cache(file);
    trial.measure(pass(trial, "stream-read", kBlock), [&](unsigned thread, std::uint64_t i) {
      read_exactly(trial.fs, files[thread], i * kBlock, buffers[thread]);
    });
    empty(trial, files);
  }
}

constexpr Workload kCallWorkloads[] = {
    {"filetest", "Create and close files in one directory, then unlink them", filetest},
    {"dirtest", "Make directories in one directory, then remove them", dirtest},
    {"rename", "Give each file of a directory a new name there", rename},
    {"stat", "Stat each file of a directory, with warm caches", stat},
    {"append", "Append blocks to a file", append<false>},
    {"append-fsync", "Append blocks, with an fsync after each", append<true>},
    {"overwrite", "Overwrite a file block by block", overwrite<Sharing::kPrivate>},
    {"overwrite-shared", "The same, with each thread on its own range of one file",
     overwrite<Sharing::kShared>},
    {"read", "Read a file block by block, with warm caches", read},
    {"stream", "Write a file 1 MiB at a time, drop its cache, and read it back", stream},
};

}  // namespace

std::span<const Workload> call_workloads() { return kCallWorkloads; }

}  // namespace pmfuse::bench
