#include "base/cpu.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace pmfuse {

unsigned cpu_count() {
  static const unsigned count = std::max(1U, std::thread::hardware_concurrency());
  return count;
}

void pretend_cpu(int cpu) { detail::pretended_cpu = cpu; }

void become_background_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  sigset_t signals;
  sigfillset(&signals);
  // A fault must reach its handler: that is how a media error is survived.
  for (const int fault : {SIGBUS, SIGSEGV, SIGILL, SIGFPE}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace pmfuse
