// Preloaded into a daemon, this makes it fail half-way through taking a mount over, in the way that
// PMFUSE_TEST_FAULT names. The program that it goes back to is left alone.

#include <sys/signalfd.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

// The volume has been taken over by the time that the session asks for this.
int signalfd(int /*fd*/, const sigset_t* /*mask*/, int /*flags*/) noexcept {
  const char* const named = std::getenv("PMFUSE_TEST_FAULT");
  const std::string_view fault = named != nullptr ? named : "";
  unsetenv("LD_PRELOAD");
  if (fault == "crash") std::raise(SIGSEGV);
  if (fault == "stop") std::raise(SIGSTOP);
  if (fault == "hang") {
    if (alarm(0) != 0) ualarm(1000, 0);  // Only sooner than the daemon has asked for.
    pause();
  }
  errno = EMFILE;
  return -1;
}
