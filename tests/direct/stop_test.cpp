// A client that is stopped in the middle of a call, and those who wait for it.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <list>

#include "core/fs/call.h"
#include "direct/client/job_control.h"
#include "direct/direct_pool.h"
#include "direct/stopping.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;

class StoppedClient : public MountTest {};

// A client that has a file locked while it runs `inside`, and then prints "left".
Child client_holding(const DirectPool& mount, const std::function<void()>& inside) {
  write_file(mount / "direct/file", "text");
  return Child([&] {
    setpgid(0, 0);
    const std::unique_ptr<Attachment> client = mount.attach();
    job_control::catch_stop_signals();
    const auto hold = [&](Engine& engine) -> Result<> {
      const Ino ino = PMFUSE_TRY(engine.lookup(client->root(), "file")).ino;
      Call running = PMFUSE_TRY(engine.begin_call(ino, Operation::kLookup));
      const Pin file = PMFUSE_TRY(running.pin_file(ino));
      const WriteLock lock(running, *file);
      inside();
      return {};
    };
    return call(*client, hold) && write(STDOUT_FILENO, "left", 4) == 4 ? 0 : 1;
  });
}

void stop_self() { kill(getpid(), SIGSTOP); }

// It needs the file's lock in the daemon, and no lock of the kernel's that another such call needs.
int ask_and_exit(const DirectPool& mount) {
  return listxattr((mount / "direct/file").c_str(), nullptr, 0) >= 0 ? 0 : errno;
}

TEST_F(StoppedClient, ACallerThatWaitsDiesOfAnyFatalSignalAndOfNoOther) {
  const DirectPool mount;
  Child client = client_holding(mount, stop_self);
  ASSERT_EQ(await_stop_of(client), SIGSTOP);
  const auto with_handler = [&] {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    struct sigaction action {};
    action.sa_handler = [](int) {};
    sigaction(SIGUSR1, &action, nullptr);
    std::ignore = signal(SIGQUIT, SIG_DFL);
    return ask_and_exit(mount);
  };
  for (const int fatal : {SIGKILL, SIGTERM, SIGQUIT}) {
    for (const bool follows_another : {false, true}) {
      Child caller(with_handler);
      await_waiting(caller);
      if (follows_another) caller.signal(SIGUSR1);
      await_waiting(caller);
      caller.signal(fatal);
      EXPECT_TRUE(exits_in_time(caller)) << strsignal(fatal);
      if (HasFailure()) return client.signal(SIGCONT);
      EXPECT_EQ(caller.wait().status, 128 + fatal);
    }
  }
  Child patient(with_handler);
  await_waiting(patient);
  patient.signal(SIGUSR1);
  await_waiting(patient);
  client.signal(SIGCONT);
  EXPECT_EQ(patient.wait().status, 0);
  EXPECT_EQ(client.wait().status, 0);
}

TEST_F(StoppedClient, MoreCallersThanSeatsCanAllBeKilled) {
  const DirectPool mount;
  Child client = client_holding(mount, stop_self);
  ASSERT_EQ(await_stop_of(client), SIGSTOP);
  std::list<Child> callers;
  while (callers.size() < kIntentSlotCount + 4)
    callers.emplace_front([&] { return ask_and_exit(mount); });
  await_waiting(callers.front());
  for (Child& caller : callers) {
    caller.signal(SIGKILL);
    if (!exits_in_time(caller)) ADD_FAILURE() << "a caller outlived SIGKILL";
    if (HasFailure()) break;
  }
  client.signal(SIGCONT);
}

TEST_F(StoppedClient, ACallerThatTheDaemonCannotSeeCanBeKilled) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can make a pid namespace");
  DirectPool mount;
  mount.unmount();
  const Descriptor own_namespace(open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC));
  ASSERT_EQ(unshare(CLONE_NEWPID), 0);
  mount.mount();
  ASSERT_EQ(setns(own_namespace.get(), CLONE_NEWPID), 0);
  Child client = client_holding(mount, stop_self);
  ASSERT_EQ(await_stop_of(client), SIGSTOP);
  Child caller([&] { return ask_and_exit(mount); });
  await_waiting(caller);
  caller.signal(SIGKILL);
  EXPECT_TRUE(exits_in_time(caller));
  client.signal(SIGCONT);
}

TEST_F(StoppedClient, TheToolsAnswerAndTheDaemonStops) {
  DirectPool mount;
  Child client = client_holding(mount, stop_self);
  ASSERT_EQ(await_stop_of(client), SIGSTOP);
  Child caller([&] { return ask_and_exit(mount); });
  await_waiting(caller);
  EXPECT_EQ(mount.shell("df direct; pmfusectl coffer list").status, 0);
  for (const std::string command : {"check", "set --quota 32M"}) {
    const Finished refused = mount.shell("pmfusectl coffer " + command + " direct");
    EXPECT_NE(refused.status, 0) << refused;
  }
  Child syncer({built_program("pmfusectl"), "sync", mount.path()});
  usleep(200'000);
  syncer.signal(SIGKILL);
  EXPECT_TRUE(exits_in_time(syncer));

  EXPECT_EQ(mount.kill(SIGTERM), 0);
  EXPECT_EQ(caller.wait().status, ENOTCONN);
  client.signal(SIGCONT);
  client.wait();
  mount.mount();
  EXPECT_EQ(read_file(mount / "direct/file"), "text");
}

TEST_F(StoppedClient, DoesNotHoldUpAnUnmount) {
  DirectPool mount;
  Child client = client_holding(mount, stop_self);
  ASSERT_EQ(await_stop_of(client), SIGSTOP);
  EXPECT_NO_THROW(mount.unmount());
}

TEST_F(StoppedClient, CtrlZTakesEffectWhenTheCallEnds) {
  const DirectPool mount;
  Child client = client_holding(mount, [] { std::ignore = raise(SIGTSTP); });
  ASSERT_EQ(await_stop_of(client), SIGTSTP);
  Child caller([&] { return ask_and_exit(mount); });
  EXPECT_TRUE(exits_in_time(caller));
  EXPECT_EQ(client.output(), "");
  client.signal(SIGCONT);
  EXPECT_EQ(client.wait().output, "left");
}

TEST_F(StoppedClient, AContinueCancelsACtrlZThatHasYetToTakeEffect) {
  const DirectPool mount;
  Child client = client_holding(mount, [] {
    std::ignore = raise(SIGTSTP);
    std::ignore = raise(SIGCONT);
  });
  EXPECT_EQ(await_stop_of(client), 0);
  EXPECT_EQ(client.output(), "left");
}

}  // namespace
}  // namespace pmfuse
