// Direct clients and direct mappings through a restart.

#include <pmfuse/pmfuse.h>
#include <sys/ioctl.h>

#include "control/client_names.h"
#include "direct/direct_pool.h"
#include "direct/shared/multi_process.h"
#include "direct/stopping.h"
#include "restart/fixture.h"

namespace pmfuse {
namespace {

class RestartedClients : public MountTest {};

using Attached = std::unique_ptr<pmfuse_fs, int (*)(pmfuse_fs*)>;

Attached attach(const std::string& path) {
  Attached fs(pmfuse_attach(path.c_str(), 0), pmfuse_release);
  if (!fs) throw std::runtime_error(pmfuse_last_error());
  return fs;
}

int make_unlinked(const Attached& fs, const std::string& content) {
  const int file = must(pmfuse_open(fs.get(), "brief", O_RDWR | O_CREAT, 0644));
  must(pmfuse_unlink(fs.get(), "brief"));
  require(pmfuse_write(fs.get(), file, content.data(), content.size()) == std::ssize(content),
          "write");
  return file;
}

// Returns the errno of the first call that fails.
int churn(const std::string& path) {
  const Attached fs = attach(path);
  must(pmfuse_mkdir(fs.get(), "own", 0755));
  make_unlinked(fs, noise(1, kMiB));
  std::puts("ready");
  std::fflush(stdout);
  while (pmfuse_mkdir(fs.get(), "own/brief", 0755) == 0 &&
         pmfuse_rmdir(fs.get(), "own/brief") == 0) {
  }
  return errno;
}

void await_ready(const Child& client) {
  ASSERT_TRUE(eventually([&] { return client.output() == "ready\n"; })) << client.output();
}

TEST_F(RestartedClients, KeepTheirFilesAndMappingsAndStayDirect) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create --direct db"), Succeeds());
  const std::string content = noise(1, 2 * kMiB);
  for (const std::string& path : {mount.path(), mount / "db"}) {
    const Attached fs = attach(path);
    const int removed = make_unlinked(fs, content);
    const int file = must(pmfuse_open(fs.get(), "mapped", O_RDWR | O_CREAT, 0644));
    must(pmfuse_ftruncate(fs.get(), file, 2 * kMiB));
    void* const mapped = pmfuse_mmap(fs.get(), nullptr, 2 * kMiB, PROT_READ | PROT_WRITE,
                                     MAP_SHARED_VALIDATE | MAP_SYNC, file, 0);
    ASSERT_NE(mapped, MAP_FAILED) << pmfuse_last_error();
    must(pmfuse_mkdir(fs.get(), "own", 0755));

    restart(mount);
    content.copy(static_cast<char*>(mapped), content.size());
    EXPECT_TRUE(read_file(path + "/mapped") == content);
    restart(mount, "commit=batched");

    // This needs new extents, and so the new daemon.
    const int fresh = must(pmfuse_open(fs.get(), "own/fresh", O_WRONLY | O_CREAT, 0644));
    for (int piece = 0; piece < 4; ++piece)
      EXPECT_EQ(pmfuse_write(fs.get(), fresh, content.data(), content.size()), 2 * kMiB);
    EXPECT_EQ(statistic(mount.path(), "requests.write"), 0U);
    std::string back(content.size(), '\0');
    EXPECT_EQ(pmfuse_pread(fs.get(), removed, back.data(), back.size(), 0), 2 * kMiB);
    EXPECT_TRUE(back == content);
    EXPECT_EQ(pmfuse_mkdir(attach(path).get(), "newcomer", 0755), 0);
    must(pmfuse_munmap(mapped, 2 * kMiB));
  }
  expect_clean_end(mount);
  for (const char* name : {"mapped", "db/mapped"}) EXPECT_TRUE(read_file(mount / name) == content);
}

TEST_F(RestartedClients, StillCannotAddANameThatTheKernelTakesForMissing) {
  const MountedPool mount;
  must(mkdir((mount / "busy").c_str(), 0755));
  const Descriptor held = open_file(mount / "busy", O_RDONLY);
  EXPECT_EQ(access((mount / "busy/late").c_str(), F_OK), -1);
  restart(mount);
  EXPECT_THAT(mount.shell("pmfusectl run --eager -- mkdir busy/late"), Succeeds());
  EXPECT_EQ(statistic(mount.path(), "requests.mkdir"), 0U);
  EXPECT_EQ(access((mount / "busy/late").c_str(), F_OK), 0);
}

// With no client at the restart, the next daemon shows its open files in a new block.
TEST_F(RestartedClients, StillLeaveAnOpenFileToTheKernel) {
  const DirectPool mount;
  const Descriptor open = open_file(mount / "direct/file", O_RDWR | O_CREAT);
  const Ino file = stat_of(mount / "direct/file").st_ino;
  restart(mount);
  const std::unique_ptr<Attachment> client = mount.attach();
  const Attachment::Call inside(*client);
  EXPECT_TRUE(client->may_have_dirty_pages(file));
  EXPECT_FALSE(client->claim(0, file));
}

TEST_F(RestartedClients, LoseTheirLeasesAndTheKernelStillLearnsTheSize) {
  const DirectPool mount;
  const Descriptor open = open_file(mount / "direct/file", O_WRONLY | O_CREAT);
  const Ino file = stat_of(mount / "direct/file").st_ino;
  const std::unique_ptr<Attachment> client = mount.attach();
  const auto append = [&] {
    const Attachment::Call inside(*client);
    return client->engine().append(file, std::as_bytes(std::span("grown", 5))).has_value();
  };
  const auto claim = [&] {
    const Attachment::Call inside(*client);
    return client->claim(0, file, /*has_own_open=*/true);
  };
  ASSERT_TRUE(eventually(claim) && append());
  restart(mount);
  EXPECT_FALSE(append());
  must(ioctl(open.get(), kEndLeaseIoctl, 0));
  struct statx cached {};
  must(statx(open.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &cached));
  EXPECT_EQ(cached.stx_size, 5U);
  EXPECT_TRUE(eventually(claim) && append());
}

TEST_F(RestartedClients, AGuestStillKeepsItsCofferSync) {
  const MountedPool mount(kLazy);
  Descriptor guest;
  {
    std::vector<std::unique_ptr<Attachment>> clients;
    while (auto client = Attachment::attach(mount.path(), {.guest_socket = &guest}))
      clients.push_back(*std::move(client));
    ASSERT_TRUE(guest);
  }
  for (int round = 0; round < 2; ++round) restart(mount);
  write_file(mount / "file", "text");
  EXPECT_EQ(statistic(mount.path(), "backlog.records"), 0U);
}

TEST_F(RestartedClients, OneThatIsStoppedInACallHoldsUpOnlyTheRestart) {
  const DirectPool mount;
  for (const int signal : {SIGCONT, SIGKILL}) {
    Child client([&] {
      const std::unique_ptr<Attachment> own = mount.attach();
      const Attachment::Call inside(*own);
      const Result<Call> running = own->engine().begin_call(own->root(), Operation::kLookup);
      return raise(SIGSTOP);
    });
    ASSERT_EQ(await_stop_of(client), SIGSTOP);
    const std::uint64_t before = statistic(mount.path(), "restarts");
    ask_daemon(mount.path(), {kRestartCommand, ""}).value();
    EXPECT_THAT(mount.shell("sleep 0.2; echo served >>direct/file"), Succeeds());
    EXPECT_EQ(statistic(mount.path(), "restarts"), before);
    client.signal(signal);
    EXPECT_TRUE(eventually([&] { return statistic(mount.path(), "restarts") == before + 1; }));
  }
}

TEST_F(RestartedClients, MayComeAndGoMeanwhile) {
  const MountedPool mount;
  Child client([&] {
    attach(mount.path());
    std::puts("ready");
    std::fflush(stdout);
    while (access((mount / "stop").c_str(), F_OK) != 0) make_unlinked(attach(mount.path()), "text");
    return 0;
  });
  await_ready(client);
  for (int round = 0; round < 6; ++round) restart(mount);
  write_file(mount / "stop", "");
  EXPECT_THAT(client.wait(), Succeeds());
}

// It stands for a program that has crashed in a call while it took the mount over.
TEST_F(RestartedClients, ALockThatTheDaemonHasLeftIsBroken) {
  const DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  {
    const Attachment::Call inside(*client);
    Call running = client->engine().begin_call(client->root(), Operation::kLookup).value();
    const Membership& member = MultiProcess::of(running).member;
    constexpr unsigned kSlot = kIntentSlotCount / 2;
    const unsigned slot = MultiProcess::of(running).slot == kSlot ? kSlot + 1 : kSlot;
    std::atomic<std::uint64_t>& state = member.block.header().call_slots[slot].state;
    ASSERT_TRUE(eventually([&] {
      std::uint64_t vacant = state & ~CallSlot::kHolderMask;
      return state.compare_exchange_strong(vacant, vacant + 1) &&
             member.entry(running.fs.root()).try_lock_shared(slot);
    }));
  }
  restart(mount);
  Child writer([&] { return mkdir((mount / "direct/new").c_str(), 0755); });
  ASSERT_TRUE(exits_in_time(writer));
  EXPECT_THAT(writer.wait(), Succeeds());
}

TEST_F(RestartedClients, AreClearedUpAfterByTheNewDaemon) {
  MountedPool mount;
  const off_t empty = free_bytes(mount.path());
  Child client([&] { return churn(mount.path()); });
  await_ready(client);
  for (int round = 0; round < 3; ++round) restart(mount);
  EXPECT_FALSE(client.has_exited());
  client.signal(SIGKILL);
  client.wait();
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) > empty - kMiB / 2; }));
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
}

TEST_F(RestartedClients, WaitWhileTheOldDaemonComesBack) {
  MountedPool mount;
  const Installation installation(mount);
  Child client([&] { return churn(mount.path()); });
  await_ready(client);
  installation.install_faulty("crash");
  EXPECT_THAT(try_restart(mount), FailsWith(1, "crashed"));
  installation.install_real();
  restart(mount);
  EXPECT_FALSE(client.has_exited());
}

TEST_F(RestartedClients, LearnOfADaemonThatIsKilledHalfWay) {
  MountedPool mount;
  const Installation installation(mount);
  Child client([&] { return churn(mount.path()); });
  await_ready(client);
  installation.install_faulty("stop");
  Child command({built_program("pmfusectl"), "restart", mount.path()});
  siginfo_t stop{};
  must(waitid(P_PID, mount.pid(), &stop, WSTOPPED | WNOWAIT));
  EXPECT_FALSE(client.has_exited());

  mount.kill(SIGKILL);
  ASSERT_TRUE(exits_in_time(client));
  EXPECT_EQ(client.wait().status, ENOTCONN);
  EXPECT_THAT(command.wait(), FailsWith(1, "daemon has gone"));
  EXPECT_THAT(mount.fsck(), Succeeds());
}

}  // namespace
}  // namespace pmfuse
