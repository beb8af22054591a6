// Ways to put a mount in trouble, for the tests of the commands that must report it.
#pragma once

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include <nlohmann/json.hpp>

#include "coffers/fixture.h"
#include "format/objects.h"

namespace pmfuse {

using testing::AllOf;
using testing::ContainsRegex;

inline MountedPool small_mount(const std::string& options = "") {
  return MountedPool(options, 32 * kMebi, TestPool::kFile);
}

inline nlohmann::json json_from(const MountedPool& mount, const std::string& command) {
  return nlohmann::json::parse(mount.shell(command).output);
}

// Overwrites the start of an inode, or some word, between two mounts.
inline void damage_at(MountedPool& mount, Offset offset, std::size_t bytes) {
  mount.unmount();
  must(pwrite(open_file(mount.pool().path(), O_WRONLY).get(), noise(offset, bytes).data(), bytes,
              offset));
  mount.mount();
}

// Leaves the coffer that holds the directory stopped.
inline void destroy_directory(MountedPool& mount, const std::string& name) {
  damage_at(mount, stat_of(mount / name).st_ino * kInodeBytes, kInodeBytes);
  EXPECT_THAT(mount.shell("ls " + name), FailsWith(2, "Input/output error"));
}

inline void break_coffer(MountedPool& mount, const std::string& path) {
  damage_at(mount, epoch_at(std::stoul(listed(mount, path, "id"))), 8);
}

// Options under which each coffer has one persister thread, and no other thread does its work.
inline const std::string kOnePersister = "persisters=1,persist_interval=1ms";

// Holds a daemon's persister threads still, as a device that does not answer would.
class StalledPersisters {
 public:
  StalledPersisters(const MountedPool& mount, const std::vector<std::string>& coffers) {
    const auto are_all_asleep = [&] {
      // An idle coffer has no thread.
      for (const std::string& coffer : coffers)
        must(utimensat(AT_FDCWD, (mount / coffer).c_str(), nullptr, 0));
      if (!eventually([&] { return statistic(mount.path(), "backlog.records") == 0; }))
        return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      threads_.clear();
      for (const auto& task :
           std::filesystem::directory_iterator(fmt::format("/proc/{}/task", mount.pid()))) {
        std::string status;
        std::getline(std::ifstream(task.path() / "stat"), status);
        if (status.find("(pmfuse-persist) S") != std::string::npos)
          threads_.push_back(std::stoi(status));
      }
      return threads_.size() == coffers.size();
    };
    require(eventually(are_all_asleep), "the persisters never rest");
    for (const pid_t thread : threads_) {
      must(ptrace(PTRACE_SEIZE, thread, nullptr, nullptr));
      must(ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr));
      must(waitpid(thread, nullptr, __WALL));
    }
  }
  ~StalledPersisters() {
    for (const pid_t thread : threads_) ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
  }
  StalledPersisters(const StalledPersisters&) = delete;
  StalledPersisters& operator=(const StalledPersisters&) = delete;

 private:
  std::vector<pid_t> threads_;
};

}  // namespace pmfuse
