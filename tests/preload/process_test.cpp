// Signals, cancellation, and changes to who the process is and what it may do.

#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <csignal>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::Detour;
using preload::Kind;

int handler_fd = -1;
volatile std::sig_atomic_t handled = 0;
sigjmp_buf handler_exit;

void tick_in(long microseconds, long then_every) {
  const itimerval timer{{0, then_every}, {0, microseconds}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

void write_a_mark(int /*signal*/) {
  handled = handled + static_cast<int>(write(handler_fd, "!", 1));
}

PRELOAD_TEST(AHandlerCanWriteToTheFileThatIsBeingWritten) {
  std::ignore = signal(SIGALRM, write_a_mark);  // Before the library has attached.
  handler_fd = new_file("file");
  tick_in(1000, 1000);
  std::size_t written = 0;
  while (handled < 100 && written < 200'000) {
    written += write(handler_fd, ".", 1);
    free(strdup("the handler may also find the program in malloc"));
  }
  tick_in(0, 0);
  EXPECT_EQ(signal(SIGALRM, SIG_IGN), &write_a_mark);
  const std::string content = content_of("file");
  EXPECT_GT(handled, 0);
  EXPECT_EQ(std::ranges::count(content, '!'), handled);
  EXPECT_EQ(content.size(), written + handled);
  EXPECT_EQ(is_placeholder(handler_fd), is_preloaded());
}

PRELOAD_TEST(AHandlerCanJumpOutOfACall) {
  const int fd = new_file("file");
  const std::string block(256 << 10, 'x');
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER;
  action.sa_sigaction = [](int, siginfo_t* details, void*) {
    siglongjmp(handler_exit, details->si_signo);
  };
  static int jumps = 0;
  while (++jumps <= 50) {
    struct sigaction seen {};
    sigaction(SIGALRM, &action, &seen);
    EXPECT_EQ(seen.sa_handler, SIG_DFL);
    sigaction(SIGALRM, nullptr, &seen);
    EXPECT_EQ(seen.sa_sigaction, action.sa_sigaction);
    if (sigsetjmp(handler_exit, 0) == SIGALRM) continue;
    tick_in(200, 0);
    while (true) ASSERT_GT(pwrite(fd, block.data(), block.size(), 0), 0);
  }
  EXPECT_TALLY(Kind::kWrite, 1, EXPECT_EQ(ftruncate(fd, 0), 0));
}

PRELOAD_TEST(ACancelledThreadLeavesNoLockHeld) {
  static int fd = new_file("file");
  static std::atomic<bool> has_written;
  for (int round = 0; round < 20; ++round) {
    const auto write_for_ever = [](void*) -> void* {
      while (true) has_written = pwrite(fd, "text", 4, 0) == 4;
    };
    has_written = false;
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, nullptr, write_for_ever, nullptr), 0);
    while (!has_written) usleep(100);
    pthread_cancel(thread);
    void* result = nullptr;
    pthread_join(thread, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
  }
  EXPECT_TALLY(Kind::kRead, 1, EXPECT_EQ(get(fd), "text"));
}

PRELOAD_TEST(TheUmaskAndTheFileSizeLimitHold) {
  close(new_file("first"));
  umask(077);
  const int fd = new_file("second", "12");
  struct stat status {};
  fstat(fd, &status);
  EXPECT_EQ(status.st_mode, S_IFREG | 0600);

  std::ignore = signal(SIGXFSZ, SIG_IGN);
  const rlimit limit{1 << 16, RLIM_INFINITY};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  EXPECT_REFUSED(pwrite(fd, "x", 1, 1 << 16), EFBIG);
  EXPECT_TALLY(Detour::kNotAttached, 1, EXPECT_REFUSED(truncate("first", 1 << 17), EFBIG));
}

PRELOAD_TEST(DroppingPrivilegesUnmapsThePool) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can become another user");
  const int fd = new_file("root's", "before ");
  const auto maps_pool = [] {
    return read_file("/proc/self/maps").find("pmfuse-test") != std::string::npos;
  };
  EXPECT_EQ(maps_pool(), is_preloaded());
  ASSERT_EQ(seteuid(65534), 0);
  EXPECT_TALLY(Kind::kOpen, 0, EXPECT_REFUSED(open("root's", O_WRONLY), EACCES));
  EXPECT_FALSE(maps_pool());
  put(fd, "after");
  ASSERT_EQ(seteuid(0), 0);
  close(new_file("direct again"));
  EXPECT_EQ(content_of("root's"), "before after");
}

PRELOAD_TEST(AChrootChangesWhatPathsMean) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can chroot");
  const int fd = new_file("file", "before ");
  ASSERT_EQ(chroot("."), 0);
  put(fd, "after");
  EXPECT_EQ(content_of(in_coffer("file")), strerror(ENOENT));
  EXPECT_EQ(content_of("/../file"), "before after");
}

PRELOAD_TEST(AMountInsideTheCofferIsSeen) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount");
  ASSERT_EQ(mkdir("covered", 0755), 0);
  close(new_file("covered/file"));
  ASSERT_EQ(unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount("none", "covered", "tmpfs", 0, nullptr), 0);
  EXPECT_REFUSED(access("covered/file", F_OK), ENOENT);
  EXPECT_EQ(system("test ! -e covered/file"), 0);
}

}  // namespace
}  // namespace pmfuse
