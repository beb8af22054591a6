// The C API in a direct coffer, beside the mount.

#include <sys/mman.h>

#include <list>

#include "base/descriptor.h"
#include "client/fixture.h"
#include "direct/stopping.h"

namespace pmfuse::client {
namespace {

class Attached : public DirectTest {};

TEST_F(Attached, SeesWhatTheMountSees) {
  const Handle fs = attach();
  fs.put("ours", "direct");
  EXPECT_EQ(read_file(coffer + "/ours"), "direct");
  ASSERT_EQ(mount->shell("mkdir coffer/d; mv coffer/ours coffer/d/f").status, 0);
  EXPECT_EQ(fs.get("d/f"), "direct");

  for (const std::string path : {"/", "/d/f"}) {
    struct stat direct {};
    struct stat mounted {};
    ASSERT_EQ(pmfuse_stat(fs, path.c_str(), &direct, 0), 0);
    ASSERT_EQ(stat((coffer + path).c_str(), &mounted), 0);
    EXPECT_EQ(std::memcmp(&direct, &mounted, sizeof direct), 0) << path;
  }
  const char* why_not = nullptr;
  const int is_protected = pmfuse_is_protected(fs, &why_not);
  EXPECT_EQ(is_protected, std::string_view(why_not).empty() ? 1 : 0);
}

TEST_F(Attached, MoreContextsThanPlacesAllWorkDurably) {
  mount->remount("persist_interval=3600s");
  std::vector<Handle> contexts;
  while (contexts.size() < 70) contexts.emplace_back(pmfuse_attach(mount->path().c_str(), 0));
  contexts.erase(contexts.begin(), contexts.end() - 1);  // The last one uses the mount.
  contexts[0].put("file", "kept");
  mount->kill(SIGKILL);
  contexts.clear();
  mount->mount();
  EXPECT_EQ(read_file(*mount / "file"), "kept");
}

TEST_F(Attached, OnlyADirectoryOfAMountCanBeJoined) {
  for (const std::string& path : {std::string("/proc"), coffer + "/none"}) {
    EXPECT_EQ(pmfuse_attach(path.c_str(), 0), nullptr);
    EXPECT_THAT(pmfuse_last_error(), testing::HasSubstr(path));
  }
  EXPECT_EQ(errno_after(pmfuse_mkdir(attach(PMFUSE_READ_ONLY), "d", 0755)), EROFS);
}

TEST_F(Attached, APathMayLeaveTheCofferIfItComesBack) {
  const Handle fs = attach();
  ASSERT_EQ(mount
                ->shell("echo outside >f; cd coffer; mkdir d; ln -s $PWD/d absolute; "
                        "ln -s $PWD/d/new dangling; ln -s ../f out; ln -s $PWD/loop loop")
                .status,
            0);
  fs.put("absolute/f", "inside");
  EXPECT_EQ(fs.get("../coffer/d/f"), "inside");
  fs.put("dangling", "made");
  EXPECT_EQ(pmfuse_rename(fs, "absolute/new", "absolute/renamed", 0), 0);
  EXPECT_EQ(read_file(coffer + "/d/renamed"), "made");

  for (const char* path : {"out", "..", "../f", "/../f"}) EXPECT_EQ(fs.get(path), "EXDEV") << path;
  EXPECT_EQ(fs.get("loop"), "ELOOP");
  EXPECT_EQ(fs.get("absolute/none/../f"), "ENOENT");
  EXPECT_EQ(fs.get("absolute/f/"), "ENOTDIR");
  EXPECT_EQ(errno_after(pmfuse_unlink(fs, "../f")), EXDEV);
  EXPECT_EQ(read_file(*mount / "f"), "outside\n");
}

TEST_F(Attached, AnotherProcessVoidsItsPivots) {
  const Handle fs = attach();
  ASSERT_EQ(mount->shell("mkdir -p coffer/a/b/c; echo -n old >coffer/a/b/c/f").status, 0);
  const auto heat_up = [&] {
    struct stat status {};
    for (int i = 0; i < 5000; ++i) ASSERT_EQ(pmfuse_stat(fs, "a/b/c/f", &status, 0), 0);
  };
  heat_up();
  ASSERT_EQ(mount->shell("mv coffer/a/b coffer/b").status, 0);
  EXPECT_EQ(fs.get("a/b/c/f"), "ENOENT");
  ASSERT_EQ(mount->shell("mv coffer/b coffer/a/b").status, 0);
  heat_up();
  in_child([&] { EXPECT_EQ(pmfuse_rename(attach(), "a", "z", 0), 0); });
  EXPECT_EQ(fs.get("a/b/c/f"), "ENOENT");
}

TEST_F(Attached, AFileThatIsMappedThroughTheMountStaysCoherentAndLocked) {
  const Handle fs = attach();
  fs.put("f", "0123456789");
  const Descriptor fd(open((coffer + "/f").c_str(), O_RDWR));
  struct flock lock = {.l_type = F_WRLCK};
  ASSERT_EQ(fcntl(fd.get(), F_SETLK, &lock), 0);
  auto* const mapped =
      static_cast<char*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0));
  ASSERT_NE(mapped, MAP_FAILED);

  mapped[0] = 'm';
  const int file = pmfuse_open(fs, "f", O_RDWR, 0);
  char bytes[2];
  EXPECT_EQ(std::string(bytes, pmfuse_read(fs, file, bytes, 2)), "m1");
  EXPECT_EQ(pmfuse_write(fs, file, "AB", 2), 2);
  EXPECT_EQ(pmfuse_lseek(fs, file, 0, SEEK_CUR), 4);
  fs.put("f", "end", O_APPEND);
  EXPECT_STREQ(mapped, "m1AB456789end");
  fs.put("f", "new");
  EXPECT_STREQ(mapped, "new");
  ASSERT_EQ(pmfuse_unlink(fs, "f"), 0);
  EXPECT_EQ(pmfuse_pwrite(fs, file, "N", 1, 0), 1);
  EXPECT_STREQ(mapped, "New");
  munmap(mapped, 4096);

  // An open-file-description lock conflicts with the process's own POSIX lock, and so can detect
  // it.
  ASSERT_EQ(fcntl(fd.get(), F_OFD_GETLK, &lock), 0);
  EXPECT_EQ(lock.l_pid, getpid());
}

TEST_F(Attached, CtrlZOnManyThreadsHangsNobody) {
  // The second program tidies up in a handler, as one that uses the terminal does, and then stops.
  const sighandler_t tidy_and_stop = [](int number) {
    const sighandler_t self = signal(number, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    std::ignore = raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    std::ignore = signal(number, self);
  };
  for (const sighandler_t action : {SIG_DFL, tidy_and_stop}) {
    Child writer([&] {
      setpgid(0, 0);
      for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU}) std::ignore = signal(number, action);
      const Handle fs = attach();
      const int file = pmfuse_open(fs, "f", O_CREAT | O_WRONLY, 0644);
      const std::string block(1 << 20, 'x');
      const auto write_for_ever = [&] {
        while (pmfuse_pwrite(fs, file, block.data(), block.size(), 0) > 0) usleep(10);
      };
      const std::jthread first(write_for_ever);
      const std::jthread second(write_for_ever);
      std::ignore = write(STDOUT_FILENO, "ready", 5);
      while (true) pause();
      return 0;
    });
    while (writer.output().empty() && !writer.has_exited()) usleep(1000);
    expect_stops_hang_nobody(writer, [&] { return chmod((coffer + "/f").c_str(), 0600); });
  }
}

TEST_F(Attached, TheKernelLearnsAtOnceThatAWorkingDirectoryHasMovedOrGone) {
  in_child([&] {
    const Handle fs = attach();
    ASSERT_EQ(pmfuse_mkdir(fs, "old", 0755), 0);
    ASSERT_EQ(chdir((coffer + "/old").c_str()), 0);
    ASSERT_EQ(pmfuse_rename(fs, "old", "/new", 0), 0);
    std::array<char, PATH_MAX> name{};
    EXPECT_STREQ(getcwd(name.data(), name.size()), (coffer + "/new").c_str());
    ASSERT_EQ(pmfuse_rmdir(fs, "new"), 0);
    EXPECT_EQ(getcwd(name.data(), name.size()), nullptr);
  });
}

TEST_F(Attached, ARunningProgramCannotBeOpenedToWrite) {
  ASSERT_EQ(mount->shell("cp /bin/sh coffer/sh").status, 0);
  Child running({coffer + "/sh", "-c", "echo ready; kill -STOP $$"});
  ASSERT_EQ(await_stop_of(running), SIGSTOP);
  EXPECT_EQ(errno_after(pmfuse_open(attach(), "sh", O_WRONLY, 0)), ETXTBSY);
}

TEST_F(Attached, AForksChildMustAttachAgain) {
  const Handle fs = attach();
  in_child([&] {
    EXPECT_EQ(errno_after(pmfuse_mkdir(fs, "d", 0755)), ENOTCONN);
    attach().put("f", "child");
  });
  EXPECT_EQ(fs.get("f"), "child");
}

TEST_F(Attached, CallsFailOnceTheDaemonHasGone) {
  {
    const Handle fs = attach();
    for (int i = 0; i < 100; ++i) fs.put("f", "kept");
    const int file = pmfuse_open(fs, "f", O_RDWR, 0);
    pmfuse_open(fs, "f", O_RDWR, 0);  // For pmfuse_release() to close.
    mount->kill(SIGKILL);
    EXPECT_EQ(errno_after(pmfuse_write(fs, file, "lost", 4)), ENOTCONN);
    EXPECT_EQ(errno_after(pmfuse_close(fs, file)), ENOTCONN);
    EXPECT_EQ(fs.get("f"), "ENOTCONN");
  }
  mount->mount();
  EXPECT_EQ(read_file(coffer + "/f"), "kept");
}

// The kernel's own word for a request that its daemon leaves unanswered is ECONNABORTED.
TEST_F(Attached, CallsThatWaitInTheMountFailInTheSameWay) {
  const Descriptor held(open((coffer + "/held").c_str(), O_RDWR | O_CREAT, 0644));
  using Attempt = std::function<long(pmfuse_fs*, int file)>;
  const std::vector<Attempt> attempts = {
      [](pmfuse_fs* fs, int file) { return pmfuse_ftruncate(fs, file, 1); },
      [](pmfuse_fs* fs, int) { return pmfuse_chmod(fs, "held", 0600); },
      [&](pmfuse_fs*, int) { return pmfuse_mount_sync(coffer.c_str()); },
      [&](pmfuse_fs*, int) { return pmfuse_mount_stats_json(coffer.c_str()) != nullptr ? 0 : -1; },
      [&](pmfuse_fs*, int) { return pmfuse_attach(coffer.c_str(), 0) != nullptr ? 0 : -1; }};
  std::list<Child> callers;
  for (const Attempt& attempt : attempts) {
    callers.emplace_back([&] {
      const Handle fs = attach();
      const int file = pmfuse_open(fs, "held", O_RDWR, 0);
      raise(SIGSTOP);
      return errno_after(attempt(fs, file));
    });
    ASSERT_EQ(await_stop_of(callers.back()), SIGSTOP) << callers.back().output();
  }
  siginfo_t stop{};
  ASSERT_EQ(kill(mount->pid(), SIGSTOP), 0);
  ASSERT_EQ(waitid(P_PID, mount->pid(), &stop, WSTOPPED | WNOWAIT), 0);
  for (Child& caller : callers) caller.signal(SIGCONT);
  for (const Child& caller : callers) await_waiting(caller);
  mount->kill(SIGKILL);

  std::vector<int> errors;
  for (Child& caller : callers) errors.push_back(caller.wait().status);
  EXPECT_THAT(errors, testing::Each(ENOTCONN));
}

}  // namespace
}  // namespace pmfuse::client
