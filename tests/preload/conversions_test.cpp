// Each call that is left to the kernel finds a converted descriptor, with the right offset and
// flags.

#include <aio.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cwchar>
#include <filesystem>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::CallKind;
using preload::ConversionCause;

// `append` must add "B" at the offset of a file that holds "A". The file has no name and no
// permissions left, and a duplicate that must follow.
void expect_conversion(ConversionCause cause, const std::function<void(int fd)>& append) {
  const int fd = new_file("file", "A", O_NONBLOCK);
  const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  fchmod(fd, 0);
  unlink("file");
  EXPECT_COUNT(cause, 1, append(fd));
  EXPECT_FALSE(is_placeholder(fd));
  EXPECT_FALSE(is_placeholder(copy));
  EXPECT_EQ(fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK), O_RDWR | O_NONBLOCK);
  EXPECT_EQ(fcntl(fd, F_GETFD), 0);
  EXPECT_EQ(fcntl(copy, F_GETFD), FD_CLOEXEC);
  put(copy, "C");
  lseek(fd, 0, SEEK_SET);
  EXPECT_EQ(get(copy), "ABC");
  close(fd);
  close(copy);
}

std::string shell_append(int fd) { return "printf B >&" + std::to_string(fd); }

int pipe_holding(const std::string& text) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  put(ends[1], text);
  close(ends[1]);
  return ends[0];
}

PRELOAD_TEST(Mappings) {
  expect_conversion(ConversionCause::kSharedMap, [](int fd) {
    put(fd, "?");
    auto* const bytes =
        static_cast<char*>(mmap(nullptr, 2, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    ASSERT_NE(bytes, MAP_FAILED);
    EXPECT_EQ(bytes[0], 'A');
    bytes[1] = 'B';
    munmap(bytes, 2);
  });
}

PRELOAD_TEST(ADirectDescriptorSeesWhatAMappingStored) {
  const int direct = new_file("file", "old");
  const int mapped = open("file", O_RDWR);
  auto* const bytes =
      static_cast<char*>(mmap(nullptr, 3, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0));
  close(mapped);
  std::string_view("new").copy(bytes, 3);
  lseek(direct, 1, SEEK_SET);
  EXPECT_COUNT(ConversionCause::kHeldByKernel, 1, EXPECT_EQ(get(direct), "ew"));
  EXPECT_EQ(pwrite(direct, "f", 1, 0), 1);
  EXPECT_EQ(bytes[0], 'f');
}

PRELOAD_TEST(AMappingOfOneFileCanBeWrittenToAnother) {
  const std::string content(1 << 20, 'm');
  void* const bytes =
      mmap(nullptr, content.size(), PROT_READ, MAP_SHARED, new_file("from", content), 0);
  const int to = new_file("to");
  EXPECT_COUNT(CallKind::kWrite, 1,
               EXPECT_EQ(write(to, bytes, content.size()), std::ssize(content)));
  EXPECT_TRUE(content_of("to") == content);
}

PRELOAD_TEST(Forks) {
  for (pid_t (*make_child)() : {+[] { return fork(); }, +[] { return _Fork(); }}) {
    expect_conversion(ConversionCause::kFork, [&](int fd) {
      const pid_t child = make_child();
      if (child == 0)
        _exit(write(fd, "B", 1) == 1 && is_placeholder(open("new", O_CREAT, 0644)) == is_preloaded()
                  ? 0
                  : 1);
      EXPECT_EQ(status_of(child), 0);
    });
  }
}

PRELOAD_TEST(AChildOfVforkLeavesItsParentsDescriptorsAlone) {
  expect_conversion(ConversionCause::kFork, [](int fd) {
    const pid_t child = vfork();
    if (child == 0) {
      dup2(fd, 1);
      open("made by the child", O_WRONLY | O_CREAT, 0644);
      closefrom(3);
      execl("/bin/sh", "sh", "-c", "printf B", nullptr);
      _exit(1);
    }
    EXPECT_EQ(status_of(child), 0);
    const int lowest = pipe_holding("a pipe");
    EXPECT_EQ(get(lowest), "a pipe");
    close(lowest);
  });
  close(new_file("direct again"));
}

PRELOAD_TEST(SpawnsAndShells) {
  expect_conversion(ConversionCause::kExec,
                    [](int fd) { EXPECT_EQ(system(shell_append(fd).c_str()), 0); });
  expect_conversion(ConversionCause::kExec,
                    [](int fd) { EXPECT_EQ(pclose(popen(shell_append(fd).c_str(), "r")), 0); });
  expect_conversion(ConversionCause::kExec, [](int fd) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd + 1, 1);
    std::array words{const_cast<char*>("printf"), const_cast<char*>("B"),
                     static_cast<char*>(nullptr)};
    pid_t child = 0;
    ASSERT_EQ(posix_spawnp(&child, "printf", &actions, nullptr, words.data(), environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    EXPECT_EQ(status_of(child), 0);
  });

  const int private_one = new_file("not inherited", "", O_CLOEXEC);
  EXPECT_EQ(system("true"), 0);
  EXPECT_EQ(is_placeholder(private_one), is_preloaded());
}

PRELOAD_TEST(Execs) {
  EXPECT_COUNT(
      ConversionCause::kExec, 1,
      EXPECT_EQ(0, in_child([] {
                  const std::string script = shell_append(new_file("file", "A")) + "; exit $STATUS";
                  const std::array<const char*, 2> environment{"STATUS=0", nullptr};
                  return execle("/bin/sh", "sh", "-c", script.c_str(), nullptr, environment.data());
                })));
  EXPECT_EQ(content_of("file"), "AB");

  const int script = new_file("script", "#!/bin/sh\nexit 7\n");
  fchmod(script, 0755);
  close(script);
  EXPECT_EQ(7, in_child([] {
              std::array words{const_cast<char*>("script"), static_cast<char*>(nullptr)};
              return fexecve(open("script", O_RDONLY), words.data(), environ);
            }));
}

PRELOAD_TEST(DescriptorPassing) {
  expect_conversion(ConversionCause::kPassing, [](int fd) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()), 0);
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
    cmsghdr* const part = CMSG_FIRSTHDR(&message);
    *part = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    auto* const carried = reinterpret_cast<int*>(CMSG_DATA(part));
    *carried = fd;
    ASSERT_EQ(sendmsg(ends[0], &message, 0), 0);
    ASSERT_EQ(recvmsg(ends[1], &message, 0), 0);
    EXPECT_NE(*carried, fd);
    put(*carried, "B");
  });
}

PRELOAD_TEST(ControlsAndPolls) {
  expect_conversion(ConversionCause::kControl, [](int fd) {
    put(fd, "B");
    lseek(fd, 1, SEEK_SET);
    int left = 0;
    EXPECT_EQ(ioctl(fd, FIONREAD, &left), 0);
    EXPECT_EQ(left, 1);
    get(fd);
  });
  expect_conversion(ConversionCause::kPoll, [](int fd) {
    pollfd watched{fd, POLLOUT};
    EXPECT_EQ(poll(&watched, 1, 0), 1);
    EXPECT_EQ(watched.revents, POLLOUT);
    put(fd, "B");
  });
  expect_conversion(ConversionCause::kPoll, [](int fd) {
    fd_set writing{};
    FD_SET(fd, &writing);
    EXPECT_EQ(select(fd + 1, nullptr, &writing, nullptr, nullptr), 1);
    put(fd, "B");
  });
}

PRELOAD_TEST(Splices) {
  expect_conversion(ConversionCause::kSplice, [](int fd) {
    EXPECT_EQ(splice(pipe_holding("B"), nullptr, fd, nullptr, 1, 0), 1);
  });
  expect_conversion(ConversionCause::kSplice, [](int fd) {
    put(fd, "?B");
    off_t from = 2;
    lseek(fd, 1, SEEK_SET);
    EXPECT_EQ(copy_file_range(fd, &from, fd, nullptr, 1, 0), 1);
  });
  const int from = new_file("from", "skipped, sent");
  lseek(from, 9, SEEK_SET);
  EXPECT_COUNT(ConversionCause::kSplice, 2,
               EXPECT_EQ(sendfile(new_file("to", "was "), from, nullptr, 99), 4));
  EXPECT_EQ(content_of("to"), "was sent");
}

PRELOAD_TEST(WhatCpTriesStaysDirect) {
  const std::string content = std::string(300'000, 'a') + "z";
  const int from = new_file("from", content);
  const int to = new_file("to", "> ");
  EXPECT_EQ(ioctl(new_file("clone"), FICLONE, new_file("small", "text")), is_preloaded() ? 0 : -1);
  EXPECT_EQ(content_of("clone"), is_preloaded() ? "text" : "");
  off_t offset = 1;
  while (copy_file_range(from, &offset, to, nullptr, 1 << 30, 0) > 0) continue;
  EXPECT_EQ(offset, std::ssize(content));
  lseek(from, -1, SEEK_END);
  offset = 0;
  EXPECT_EQ(copy_file_range(from, nullptr, to, &offset, 5, 0), 1);
  EXPECT_EQ(get(from) + get(to), "");
  EXPECT_TRUE(content_of("to") == "z " + content.substr(1));

  const int elsewhere = memfd_create("elsewhere", 0);
  EXPECT_REFUSED(ioctl(to, FICLONE, elsewhere), EXDEV);
  EXPECT_REFUSED(copy_file_range(from, &offset, elsewhere, nullptr, 5, 0), EXDEV);
  EXPECT_EQ(counted(ConversionCause::kSplice) + counted(ConversionCause::kControl), 0);
  EXPECT_REFUSED(copy_file_range(from, &offset, open("to", O_WRONLY | O_APPEND), nullptr, 5, 0),
                 EBADF);
}

PRELOAD_TEST(AsynchronousWrites) {
  static char letter = 'B';
  expect_conversion(ConversionCause::kAsynchronous, [](int fd) {
    aiocb request{.aio_fildes = fd, .aio_buf = &letter, .aio_nbytes = 1, .aio_offset = 1};
    const aiocb* const waited = &request;
    ASSERT_EQ(aio_write(&request), 0);
    aio_suspend(&waited, 1, nullptr);
    EXPECT_EQ(get(fd), "B");
  });
  expect_conversion(ConversionCause::kAsynchronous, [](int fd) {
    aio_context_t context = 0;
    ASSERT_EQ(syscall(SYS_io_setup, 1, &context), 0);
    iocb request{.aio_lio_opcode = IOCB_CMD_PWRITE,
                 .aio_fildes = static_cast<unsigned>(fd),
                 .aio_buf = reinterpret_cast<std::uintptr_t>(&letter),
                 .aio_nbytes = 1,
                 .aio_offset = 1};
    iocb* submitted = &request;
    io_event event{};
    ASSERT_EQ(syscall(SYS_io_submit, context, 1L, &submitted), 1);
    ASSERT_EQ(syscall(SYS_io_getevents, context, 1L, 1L, &event, nullptr), 1);
    EXPECT_EQ(get(fd), "B");
  });
}

PRELOAD_TEST(RawCallsAndRedirections) {
  expect_conversion(ConversionCause::kRawCall,
                    [](int fd) { EXPECT_EQ(syscall(SYS_write, fd, "B", 1L), 1); });
  expect_conversion(ConversionCause::kRedirection, [](int fd) {
    FILE* const stream = fopen("/dev/null", "w");
    dup2(fd, fileno(stream));
    std::ignore = fputs("B", stream);
    EXPECT_EQ(fclose(stream), 0);
  });
  const int fd = new_file("closed by number");
  EXPECT_EQ(syscall(SYS_close, fd), 0);
  EXPECT_EQ(pipe_holding("a pipe"), fd);
  EXPECT_EQ(get(fd), "a pipe");
}

PRELOAD_TEST(CallsOfNewerSystems) {
  for (const long number : {452 /* fchmodat2 */, 463 /* setxattrat */, 466 /* removexattrat */}) {
    const int fd = new_file(std::to_string(number));
    // The kernel need not know the call, but it must never be shown a placeholder.
    syscall(number, fd, "", -1L, -1L, 0L, 0L);
    EXPECT_FALSE(is_placeholder(fd)) << number;
  }
#if __GLIBC_PREREQ(2, 39)
  const int fd = new_file("spawned");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
  const char* const words[] = {"echo", "hello", nullptr};
  int child = -1;
  ASSERT_EQ(
      pidfd_spawnp(&child, words[0], &actions, nullptr, const_cast<char* const*>(words), environ),
      0);
  posix_spawn_file_actions_destroy(&actions);
  siginfo_t ended{};
  ASSERT_EQ(waitid(P_PIDFD, child, &ended, WEXITED), 0);
  EXPECT_EQ(content_of("spawned"), "hello\n");
#endif
}

// Each version of glibc links fwscanf under a name of its own.
PRELOAD_TEST(WideScanning) {
  close(new_file("numbers", "12 34"));
  FILE* const stream = fopen("numbers", "r");
  ASSERT_NE(stream, nullptr);
  wchar_t word[8] = {};
  EXPECT_EQ(fwscanf(stream, L"%7ls", word), 1);
  EXPECT_STREQ(word, L"12");
  EXPECT_EQ(fclose(stream), 0);
}

PRELOAD_TEST(PathsThatLeadToADescriptor) {
  for (const std::string folder : {"/proc/self/fd/", "/dev/fd/"}) {
    mkdir("folder", 0755);
    const int fd = new_file("folder/file", "text");
    const std::string link = folder + std::to_string(fd);
    EXPECT_COUNT(ConversionCause::kPath, 1, EXPECT_EQ(content_of(link), "text"));
    EXPECT_EQ(std::filesystem::read_symlink(link), in_coffer("folder/file"));
    unlink("folder/file");
  }
  mkdir("fresh", 0755);
  const int folder = open("fresh", O_RDONLY);
  EXPECT_COUNT(ConversionCause::kPath, 1, EXPECT_EQ(faccessat(folder, "../../plain", F_OK, 0), 0));
}

PRELOAD_TEST(AnAppendingDescriptorStillAppends) {
  close(new_file("log", "1"));
  for (const int access : {O_WRONLY, O_RDWR}) {
    const int fd = open("log", access | O_APPEND);
    EXPECT_EQ(in_child([] { return 0; }), 0);
    const int other = open("log", O_WRONLY | O_APPEND);
    put(other, "2");
    put(fd, "3");
    close(other);
    close(fd);
  }
  EXPECT_EQ(content_of("log"), "12323");
}

}  // namespace
}  // namespace pmfuse
