// Stopping a child, as job control does, and watching who gets stuck meanwhile.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>

#include <gmock/gmock.h>

#include "support/child.h"
#include "support/files.h"

namespace pmfuse {

// The signal that has stopped the child, or 0 if it has ended instead.
inline int await_stop_of(const Child& child) {
  siginfo_t details{};
  waitid(P_PID, child.pid(), &details, WSTOPPED | WEXITED | WNOWAIT);
  return details.si_code == CLD_STOPPED ? details.si_status : 0;
}

// Returns once the process has stood still, asleep, for a tenth of a second.
inline void await_waiting(const Child& child) {
  const std::string path = "/proc/" + std::to_string(child.pid());
  for (std::string before; usleep(100'000) == 0;) {
    const std::string status = read_file(path + "/status");
    ASSERT_THAT(status, testing::Not(testing::HasSubstr("zombie"))) << "it did not have to wait";
    const std::string switches = status.substr(status.find("voluntary_ctxt"));
    if (status.find("(running)") == std::string::npos && switches == before) return;
    before = switches;
  }
}

// The limit is only there to end a test that has failed.
inline bool exits_in_time(Child& child) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!child.has_exited() && std::chrono::steady_clock::now() < deadline) usleep(1000);
  return child.has_exited();
}

// Stops a busy child many times, with each signal of job control. Each time `other` must succeed in
// another process. The child must lead its own process group, or the kernel may ignore the signals.
inline void expect_stops_hang_nobody(Child& busy, const std::function<int()>& other) {
  for (int round = 0; round < 5; ++round) {
    for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) {
      usleep(5000);
      busy.signal(signal);
      ASSERT_EQ(await_stop_of(busy), signal) << busy.output();
      Child neighbour(other);
      const bool has_exited = exits_in_time(neighbour);
      busy.signal(SIGCONT);
      ASSERT_TRUE(has_exited) << strsignal(signal);
      EXPECT_EQ(neighbour.wait().status, 0);
    }
  }
}

}  // namespace pmfuse
