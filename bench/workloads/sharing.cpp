// Two processes that create in one directory, or append to one file, beside one process doing the
// same alone: table 3-1 of the Treasury thesis. Each makes as many calls as the lone one, and the
// clock runs until both are done, so the time per step is the latency that each of them sees.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "workloads/fixtures.h"
#include "workloads/workload.h"

namespace pmfuse::bench {
namespace {

// A second process. It sets itself up, waits for the word, and runs its steps.
class Peer {
 public:
  using Work = absl::FunctionRef<void(absl::FunctionRef<void()> wait_for_start)>;

  Peer(FileSystem& fs, Work work) {
    void* const page =
        mmap(nullptr, sizeof *stage_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) fail(errno, "share memory with a second process");
    stage_ = new (page) std::atomic<Stage>(Stage::kStarting);
    pid_ = fork();
    if (pid_ < 0) fail(errno, "start a second process");
    if (pid_ == 0) live(fs, work);
  }
  ~Peer() {
    if (pid_ > 0) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
    munmap(stage_, sizeof *stage_);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  void await_ready() { await(Stage::kReady); }
  void start() { *stage_ = Stage::kRunning; }
  void await_done() { await(Stage::kDone); }

 private:
  enum class Stage { kStarting, kReady, kRunning, kDone };

  [[noreturn]] void live(FileSystem& fs, Work work) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      fs.join_from_child();
      work([&] {
        *stage_ = Stage::kReady;
        while (*stage_ != Stage::kRunning) std::this_thread::yield();
      });
      *stage_ = Stage::kDone;
      while (true) pause();  // Its exit is no part of the measurement.
    } catch (const Failure& failure) {
      std::fprintf(stderr, "pmfuse-bench: the second process: %s\n", failure.what());
    }
    _exit(1);
  }

  void await(Stage stage) {
    while (*stage_ != stage) {
      stop_if_interrupted();
      if (waitpid(pid_, nullptr, WNOHANG) != pid_) continue;
      pid_ = 0;
      throw Failure("the second process has failed");
    }
  }

  std::atomic<Stage>* stage_;
  pid_t pid_;
};

// `work(process, run)` sets a process up, and passes its step to `run`.
using Run = absl::FunctionRef<void(absl::FunctionRef<void(std::uint64_t index)> step)>;
void measure_processes(Trial& trial, unsigned processes, const Phase& phase,
                       absl::FunctionRef<void(unsigned process, Run run)> work) {
  std::optional<Peer> peer;
  if (processes == 2) {
    peer.emplace(trial.fs, [&](auto wait_for_start) {
      work(1, [&](auto step) {
        wait_for_start();
        for (std::uint64_t i = 0; i < phase.steps; ++i) step(i);
      });
    });
    peer->await_ready();
  }
  work(0, [&](auto step) {
    trial.measure(phase, [&](unsigned, std::uint64_t i) {
      if (peer && i == 0) peer->start();
      step(i);
      if (peer && i + 1 == phase.steps) peer->await_done();
    });
  });
}

void share(Trial& trial) {
  FileSystem& fs = trial.fs;
  if (!fs.serves_many_processes() || trial.sizes.threads != 1) return;
  const std::array names = {make_names("first", trial.sizes.files),
                            make_names("second", trial.sizes.files)};
  const Buffer block(trial.sizes.block_bytes);
  const std::uint64_t blocks = blocks_each(trial, 2 * trial.sizes.block_bytes);

  for (std::uint64_t round = 0; round < trial.sizes.rounds; ++round) {
    for (const unsigned processes : {1, 2}) {
      const std::string suffix = processes == 1 ? "-alone" : "-shared";
      fs.mkdir(trial.directory, "shared");
      {
        const Opened directory(fs, fs.open_directory(trial.directory, "shared"));
        measure_processes(
            trial, processes, {"create" + suffix, trial.sizes.files},
            [&](unsigned process, Run run) {
              run([&](std::uint64_t i) { create_empty(fs, directory, names[process][i]); });
            });
        create_empty(fs, directory, "log");
        measure_processes(trial, processes, {"append" + suffix, blocks}, [&](unsigned, Run run) {
          const Opened file(fs, fs.open_to_append(directory, "log"));
          run([&](std::uint64_t) { fs.write(file, 0, block.bytes()); });
        });
        if (fs.stat(directory, "log") != processes * blocks * block.bytes().size())
          throw Failure("the shared file has lost an append");
      }
      remove_tree(fs, trial.directory, "shared");
    }
  }
}

constexpr Workload kSharingWorkloads[] = {
    {"share", "Create and append, alone and beside a second process; needs one thread", share},
};

}  // namespace

std::span<const Workload> sharing_workloads() { return kSharingWorkloads; }

}  // namespace pmfuse::bench
