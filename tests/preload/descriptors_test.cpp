// Direct descriptors behave as the kernel's do.

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <set>
#include <thread>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::CallKind;
using preload::ConversionCause;
using preload::FallbackReason;

PRELOAD_TEST(NumbersAreTheLowestFree) {
  const int first = new_file("a");
  const int between = open("/dev/null", O_RDONLY);
  const int last = new_file("b");
  EXPECT_EQ(between, first + 1);
  EXPECT_EQ(last, first + 2);
  close(first);
  EXPECT_EQ(dup(last), first);
  close(between);
  EXPECT_EQ(new_file("c"), between);
  close(last);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(ends[0], last);
  put(ends[1], "through the pipe");
  EXPECT_EQ(get(ends[0]), "through the pipe");
  EXPECT_REFUSED(open("missing", O_RDONLY), ENOENT);
  EXPECT_EQ(new_file("d"), ends[1] + 1);
}

PRELOAD_TEST(DuplicatesShareOffsetAndFlagsButNotCloseOnExec) {
  const int fd = new_file("file", "0", O_CLOEXEC);
  const std::array copies{dup(fd), fcntl(fd, F_DUPFD_CLOEXEC, 50), dup2(fd, 60),
                          dup3(fd, 61, O_CLOEXEC)};
  EXPECT_EQ(copies[1], 50);
  for (std::size_t i = 0; i < copies.size(); ++i) {
    EXPECT_COUNT(CallKind::kWrite, 1, put(copies[i], std::to_string(i + 1)));
    EXPECT_EQ(fcntl(copies[i], F_GETFD), i % 2 == 1 ? FD_CLOEXEC : 0);
  }
  EXPECT_EQ(lseek(fd, 0, SEEK_CUR), 5);
  EXPECT_EQ(fcntl(fd, F_SETFL, O_APPEND), 0);
  EXPECT_EQ(fcntl(60, F_GETFL) & (O_ACCMODE | O_APPEND), O_RDWR | O_APPEND);
  EXPECT_EQ(dup2(fd, fd), fd);
  EXPECT_REFUSED(dup3(fd, fd, 0), EINVAL);
  EXPECT_EQ(close(fd), 0);
  EXPECT_REFUSED(close(fd), EBADF);
  EXPECT_REFUSED(write(fd, "x", 1), EBADF);

  lseek(60, 0, SEEK_SET);
  put(61, "5");
  dup2(new_file("other"), 61);
  put(61, "elsewhere");
  dup2(open("/dev/null", O_WRONLY), 60);
  put(60, "nowhere");
  EXPECT_EQ(content_of("file"), "012345");
  EXPECT_EQ(content_of("other"), "elsewhere");
}

PRELOAD_TEST(WhatReachesTheKernelUnseenFails) {
  const int fd = new_file("file", "kept");
  if (!is_preloaded()) return;
  const auto address = [](const char* text) { return reinterpret_cast<long>(text); };
  EXPECT_REFUSED(raw_syscall(SYS_write, fd, address("lost"), 4), EBADF);
  EXPECT_REFUSED(raw_syscall(SYS_ftruncate, fd, 0), EBADF);
  EXPECT_REFUSED(raw_syscall(SYS_fsync, fd), EBADF);
  EXPECT_REFUSED(raw_syscall(SYS_openat, open(".", O_RDONLY), address("file"), O_RDONLY), ENOTDIR);
  const std::string link = "/proc/self/fd/" + std::to_string(fd);
  EXPECT_REFUSED(raw_syscall(SYS_openat, AT_FDCWD, address(link.c_str()), O_WRONLY), ENXIO);
  EXPECT_EQ(content_of("file"), "kept");
}

PRELOAD_TEST(ClosingEverythingSparesTheLibrary) {
  const std::array<std::function<void()>, 3> ways{[] { closefrom(3); },
                                                  [] { close_range(3, ~0U, 0); },
                                                  [] {
                                                    for (int fd = 3; fd < 1100; ++fd) close(fd);
                                                  }};
  for (const auto& close_everything : ways) {
    const int fd = new_file("file", "text");
    close_everything();
    EXPECT_REFUSED(write(fd, "x", 1), EBADF);
    EXPECT_COUNT(CallKind::kRead, 1, EXPECT_EQ(content_of("file"), "text"));
    unlink("file");
  }
}

PRELOAD_TEST(TheLibraryGivesUpAnyNumberThatIsWanted) {
  const int fd = new_file("file");
  const int null = open("/dev/null", O_WRONLY);
  for (int number = 512; number < 1024; ++number) {
    ASSERT_EQ(fcntl(number, F_GETFD), -1) << number;
    ASSERT_EQ(dup2(null, number), number);
    close(number);
  }
  EXPECT_COUNT(CallKind::kWrite, 1, put(fd, "still direct"));
  close(new_file("another", std::string(5 << 20, 'x')));  // Needs an extent from the daemon.
}

PRELOAD_TEST(AnOpenWithNoNumberLeftCreatesNothing) {
  const int fd = new_file("first");
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit limit{static_cast<rlim_t>(fd + 1), before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  EXPECT_REFUSED(open("second", O_WRONLY | O_CREAT, 0644), EMFILE);
  close(fd);
  EXPECT_REFUSED(access("second", F_OK), ENOENT);
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);  // UBSan needs a pipe to check a vptr.
}

PRELOAD_TEST(StandardNumbersAreAlwaysTrueDescriptors) {
  close(new_file("input", "from the file\n"));
  close(0);
  EXPECT_COUNT(FallbackReason::kReservedNumber, 1, EXPECT_EQ(open("input", O_RDONLY), 0));
  EXPECT_EQ(getchar(), 'f');

  const int fd = new_file("output", "first ");
  const int saved = dup(1);
  std::ignore = fflush(stdout);
  close(1);
  const int copy = dup(fd);
  printf("second ");
  std::ignore = fflush(stdout);
  dup2(saved, 1);
  EXPECT_EQ(copy, 1);
  put(fd, "third");
  EXPECT_EQ(content_of("output"), "first second third");
}

PRELOAD_TEST(ThreadsShareAnOffsetAndSurviveAConversion) {
  constexpr int kThreads = 4;
  constexpr int kRecords = 400;
  const int fd = new_file("log");
  std::atomic<int> written = 0;
  std::vector<std::thread> threads(kThreads);
  for (int id = 0; id < kThreads; ++id) {
    threads[id] = std::thread([&, id] {
      for (int i = 0; i < kRecords; ++i) {
        put(fd, std::to_string(10'000'000 + id * kRecords + i));
        const std::string name = "of-" + std::to_string(id);
        const int own = open(name.c_str(), O_RDWR | O_CREAT, 0644);
        put(own, name);
        close(own);
        // Not content_of, whose large buffer takes ThreadSanitizer minutes to fill this often.
        const int reopened = open(name.c_str(), O_RDONLY);
        EXPECT_EQ(get(reopened), name);
        close(reopened);
        unlink(name.c_str());
        if (++written == kThreads * kRecords * 3 / 4) {
          EXPECT_EQ(in_child([] { return 0; }), 0);
        }
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_FALSE(is_placeholder(fd));

  const std::string log = content_of("log");
  std::set<std::string> records;
  for (std::size_t at = 0; at < log.size(); at += 8) records.insert(log.substr(at, 8));
  EXPECT_EQ(log.size(), kThreads * kRecords * 8);
  EXPECT_EQ(records.size(), kThreads * kRecords);
}

}  // namespace
}  // namespace pmfuse
