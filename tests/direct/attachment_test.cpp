// Who may attach, and what becomes of a client when the daemon goes.
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include <absl/cleanup/cleanup.h>

#include "control/long_answers.h"
#include "control/message.h"
#include "core/fs/call.h"
#include "direct/client/connection.h"
#include "direct/direct_pool.h"
#include "media/device/pool_lock.h"
#include "mount/helpers.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;

class Attaching : public MountTest {};

constexpr uid_t kNobody = 65534;

Descriptor connect_to(std::uint64_t number) {
  Descriptor line(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const sockaddr_un address = socket_address_of(number);
  require(connect(line.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
          "connect");
  return line;
}

TEST_F(Attaching, AClientAndTheMountSeeEachOthersFiles) {
  DirectPool mount;
  EXPECT_THAT(find_coffers_below(mount.path()).value(), testing::ElementsAre(mount.coffer()));
  {
    const std::unique_ptr<Attachment> client = mount.attach();
    const std::string large(5 << 20, 'x');  // The daemon has to grant extents.
    ASSERT_TRUE(put_file(*client, "large", large));
    EXPECT_TRUE(read_file(mount / "direct/large") == large);
    write_file(mount / "direct/small", "four");
    const Result<Stat> small =
        call(*client, [&](Engine& engine) { return engine.lookup(client->root(), "small"); });
    EXPECT_EQ(small.value().size_bytes, 4U);
    EXPECT_THAT(mount.shell("pmfusectl coffer delete --force direct").output, HasSubstr("client"));
  }
  mount.unmount();
  EXPECT_EQ(mount.fsck().status, 0) << mount.fsck();
}

TEST_F(Attaching, AnyDirectoryWillDo) {
  DirectPool mount;
  ASSERT_EQ(mount
                .shell("mkdir below direct/below; pmfusectl coffer create plain; "
                       "pmfusectl coffer create plain/nested")
                .status,
            0);
  for (const std::string path : {".", "below", "plain", "plain/nested", "direct/below"}) {
    write_file(mount / (path + "/pending"), "old");
    const auto client = Attachment::attach(mount / path, {.ownership = {.is_eager = true}});
    ASSERT_TRUE(client) << path << ": " << client.error().message;
    ASSERT_TRUE(put_file(**client, "new", " new")) << path;
    EXPECT_EQ(mount.shell(fmt::format("cd {}; cat pending new", path)).output, "old new");
  }
  mount.kill(SIGKILL);  // Sharing a coffer has made what was pending durable.
  mount.mount();
  EXPECT_EQ(mount.shell("cat plain/nested/pending plain/nested/new").output, "old new");
}

// The daemon looks at every process's descriptors for watchers, and /proc cannot name this one.
TEST_F(Attaching, ADescriptorOfAVeryDeepDirectoryKeepsNobodyFromALease) {
  const DirectPool mount;
  const Descriptor held = open_file(mount.coffer(), O_RDONLY);
  Descriptor deep = open_file(mount.path(), O_RDONLY);
  const std::string name(NAME_MAX, 'd');
  for (int bytes = 0; bytes <= PATH_MAX; bytes += NAME_MAX) {
    must(mkdirat(deep.get(), name.c_str(), 0755));
    deep = Descriptor(must(openat(deep.get(), name.c_str(), O_RDONLY | O_CLOEXEC)));
  }
  EXPECT_TRUE(put_file(*mount.attach(), "new", "text"));
}

TEST_F(Attaching, AQuotaHoldsForAClient) {
  DirectPool mount;
  ASSERT_EQ(mount.shell("pmfusectl coffer set --quota 4M direct").status, 0);
  EXPECT_EQ(put_file(*mount.attach(), "large", std::string(5 << 20, 'x')).error(), EDQUOT);
}

TEST_F(Attaching, AClientGetsTheSpaceThatAnotherCofferHasFreed) {
  DirectPool mount("cleaner=off");
  ASSERT_EQ(mount.shell("cat /dev/zero >full || test -s full; rm full; df . >/dev/null").status, 0);
  EXPECT_TRUE(put_file(*mount.attach(), "large", std::string(20 << 20, 'x')));
}

TEST_F(Attaching, SpaceThatAClientFreesIsThePoolsWhileItStays) {
  DirectPool mount("cleaner=off");
  const std::unique_ptr<Attachment> client = mount.attach();
  const auto available = [&] { return std::filesystem::space(mount.path()).available; };
  const std::string large(available() * 3 / 4, 'x');
  for (const char* name : {"first", "second"}) {
    const Ino file = put_file(*client, name, large).value();
    EXPECT_LT(available(), large.size());
    ASSERT_TRUE(call(*client, [&](Engine& engine) {
      engine.forget(file);
      return engine.unlink(client->root(), name);
    }));
    EXPECT_GT(available(), large.size());
    write_file(mount / "outside", large);
    EXPECT_TRUE(read_file(mount / "outside") == large);
    std::filesystem::resize_file(mount / "outside", 0);
  }
  const Result<Space> seen =
      call(*client, [&](Engine& engine) { return engine.space(client->root()); });
  EXPECT_EQ(seen.value().used_inodes, 1U);
}

TEST_F(Attaching, AQuotaCanBeLoweredToWhatIsInUse) {
  DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  const Ino file = put_file(*client, "large", std::string(10 << 20, 'x')).value();
  EXPECT_THAT(mount.shell("pmfusectl coffer set --quota 4M direct").output,
              HasSubstr("over that quota"));
  ASSERT_TRUE(call(*client,
                   [&](Engine& engine) { return engine.set_attributes(file, {.size_bytes = 0}); }));
  EXPECT_EQ(mount.shell("pmfusectl coffer set --quota 4M direct").status, 0);
  EXPECT_EQ(put_file(*client, "again", std::string(5 << 20, 'x')).error(), EDQUOT);
}

TEST_F(Attaching, NeedsTheRightToWriteThePool) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can act as another user");
  DirectPool mount;
  const auto error_as_nobody = [&] {
    return Child([&] {
             become_user(kNobody);
             const auto attached = Attachment::attach(mount.coffer());
             return attached ? 0 : attached.error().error;
           })
        .wait()
        .status;
  };
  const std::string pool = mount.pool().path();
  struct stat before {};
  ASSERT_EQ(stat(pool.c_str(), &before), 0);
  for (const auto& [mode, error] : {std::pair(0600, EACCES), {0664, EACCES}, {0666, 0}}) {
    ASSERT_EQ(chmod(pool.c_str(), mode), 0);
    EXPECT_EQ(error_as_nobody(), error) << std::oct << mode;
  }
  chmod(pool.c_str(), before.st_mode);
}

TEST_F(Attaching, TheDaemonDoesNotTakeAClientsWordForThat) {
  DirectPool mount;
  const Endpoint endpoint = ask_endpoint(mount.coffer()).value();
  const Descriptor line = connect_to(endpoint.address);
  Challenge challenge{};
  AttachResult answer;
  ASSERT_TRUE(receive_message(line.get(), challenge));
  ASSERT_TRUE(send_message(line.get(), ClientRequest{ClientRequest::kJoin, endpoint.coffer}));
  ASSERT_TRUE(receive_message(line.get(), answer.reply, answer.files));
  EXPECT_EQ(answer.reply.error, EACCES);
  EXPECT_FALSE(answer.files[0]);
}

TEST_F(Attaching, AClientProvesNothingToAnotherUsersSocket) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can act as another user");
  DirectPool mount;
  Endpoint endpoint = ask_endpoint(mount.coffer()).value();
  endpoint.address ^= 1ULL << 62;  // Another socket, whose proof would be at the same byte.
  constexpr std::uint64_t kNonce = 12345;
  Child stranger([&] {
    become_user(kNobody);
    const Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET, 0));
    const sockaddr_un address = socket_address_of(endpoint.address);
    require(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
            "bind");
    require(listen(listener.get(), 1) == 0 && write(STDOUT_FILENO, "ready", 5) == 5, "listen");
    const Descriptor line(accept(listener.get(), nullptr, nullptr));
    send_message(line.get(), Challenge{SharedHeader::kVersion, own_namespace("user"), kNonce});
    ClientRequest request{};
    return receive_message(line.get(), request) ? 1 : 0;
  });
  while (stranger.output().empty() && !stranger.has_exited()) usleep(1000);
  const Descriptor pool(open(endpoint.pool.c_str(), O_RDWR | O_CLOEXEC));
  const Descriptor onlooker(open(endpoint.pool.c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_FALSE(ask_to_join(mount.coffer(), endpoint, pool.get()));
  EXPECT_FALSE(has_proved_write_access(onlooker.get(), client_nonce(kNonce)));
  EXPECT_EQ(stranger.wait().status, 0);
}

TEST_F(Attaching, OneUsersIdleConnectionsDoNotCrowdOutAnothers) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can act as another user");
  DirectPool mount;
  const Endpoint endpoint = ask_endpoint(mount.coffer()).value();
  const Descriptor line = connect_to(endpoint.address);
  Challenge challenge{};
  ASSERT_TRUE(receive_message(line.get(), challenge));
  Child crowd([&] {
    become_user(kNobody);
    std::vector<Descriptor> lines;
    while (lines.size() < 300)
      receive_message(lines.emplace_back(connect_to(endpoint.address)).get(), challenge);
    return receive_message(lines[0].get(), challenge) ? 1 : 0;  // The daemon has closed it.
  });
  EXPECT_EQ(crowd.wait().status, 0);
  pollfd still_open{line.get(), POLLIN};
  EXPECT_EQ(poll(&still_open, 1, 0), 0);
}

TEST_F(Attaching, OnlyThoseWhoMayWriteThePoolLearnTheCoffersPaths) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can act as another user");
  DirectPool mount;
  const std::string pool = mount.pool().path();
  struct stat before {};
  ASSERT_EQ(stat(pool.c_str(), &before), 0);
  const auto count_with = [&](const std::vector<gid_t>& groups) {
    Child asker([&] {
      become_user(kNobody, groups);
      return static_cast<int>(
          find_coffers_below(mount.path()).value_or(std::vector<std::string>()).size());
    });
    return asker.wait().status;
  };
  ASSERT_EQ(chmod(pool.c_str(), 0660), 0);
  EXPECT_EQ(count_with({}), 0);
  EXPECT_EQ(count_with({before.st_gid}), 1);
  ASSERT_EQ(mount.shell("setfacl -m g:4242:rw " + pool).status, 0);
  EXPECT_EQ(count_with({4241}), 0);
  EXPECT_EQ(count_with({4242}), 1);
  EXPECT_EQ(mount.shell("setfacl -b " + pool).status, 0);
  chmod(pool.c_str(), before.st_mode);
}

TEST(LongAnswers, OneUserCanNeitherReadNorCrowdOutAnothers) {
  LongAnswers answers;
  const std::string text(sizeof(ControlMessage) + 1, 'x');
  const std::uint64_t ticket = std::stoull(answers.shorten(0, text).error().message);
  for (int i = 0; i < 100; ++i) ASSERT_FALSE(answers.shorten(kNobody, text));
  EXPECT_FALSE(answers.page(kNobody, ticket, 0));
  EXPECT_TRUE(answers.page(0, ticket, 0));
}

TEST_F(Attaching, ADaemonWithNoDescriptorLeftRefusesClientsAndServesThoseItHas) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs a pipe to check a vptr, and calls the vptr invalid if it gets none";
#endif
  DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  // This asks for an extent, and by its answer the daemon has closed what the attach had opened.
  const Ino file = put_file(*client, "first", std::string(3 << 20, 'x')).value();
  rlimit before{};
  ASSERT_EQ(prlimit(mount.pid(), RLIMIT_NOFILE, nullptr, &before), 0);
  int lowest_free = 0;
  while (access(fmt::format("/proc/{}/fd/{}", mount.pid(), lowest_free).c_str(), F_OK) == 0)
    ++lowest_free;
  // With room for the connection, the daemon still has none for the client's shared block.
  for (const int room : {0, 1}) {
    const rlimit limit{static_cast<rlim_t>(lowest_free + room), before.rlim_max};
    ASSERT_EQ(prlimit(mount.pid(), RLIMIT_NOFILE, &limit, nullptr), 0);
    EXPECT_FALSE(Attachment::attach(mount.coffer())) << room;
  }
  EXPECT_THAT(mount.log(), HasSubstr("cannot take a direct client"));
  const rlimit none{0, before.rlim_max};
  ASSERT_EQ(prlimit(mount.pid(), RLIMIT_NOFILE, &none, nullptr), 0);
  EXPECT_TRUE(call(*client, [&](Engine& engine) { return engine.allocate(file, 0, 0, 8 << 20); }));
  ASSERT_EQ(prlimit(mount.pid(), RLIMIT_NOFILE, &before, nullptr), 0);
  EXPECT_TRUE(Attachment::attach(mount.coffer()));
}

// The pool is a file on another mount. To make room the daemon must persist a removal, which it
// cannot while that mount is stopped.
TEST_F(Attaching, OneClientsSlowRequestHoldsUpNoOther) {
  const MountedPool disk;
  const TestDirectory mount;
  Child daemon({built_program("pmfuse"), disk / "pool", mount.path(), "-f", "-o",
                "size=32M,persist_interval=3600s"});
  ASSERT_TRUE(eventually([&] { return daemon.output().find("mounted ") != std::string::npos; }));
  ASSERT_EQ(run_shell("pmfusectl coffer create --direct d", mount.path()).status, 0);
  {
    const std::unique_ptr<Attachment> slow = Attachment::attach(mount / "d").value();
    const std::unique_ptr<Attachment> quick = Attachment::attach(mount / "d").value();
    const auto ask = [](Attachment& client, auto request) {
      return std::async(std::launch::async, [&client, request] {
        const Attachment::Call inside(client);
        std::ignore =
            (client.engine().begin_call(client.root(), Operation::kSpace).value().fs.host.*
             request)();
      });
    };
    // The cleaner may happen to persist it first.
    bool was_slow = false;
    for (int attempt = 0; attempt < 20 && !was_slow; ++attempt) {
      ASSERT_EQ(run_shell("cat /dev/zero >big || :; sync big; rm big", mount.path()).status, 0);
      std::future<void> room;
      std::future<void> balance;
      must(kill(disk.pid(), SIGSTOP));
      const absl::Cleanup go_on = [&] { kill(disk.pid(), SIGCONT); };
      room = ask(*slow, &Host::make_room);
      if (room.wait_for(std::chrono::milliseconds(200)) == std::future_status::ready) continue;
      balance = ask(*quick, &Host::balance);
      ASSERT_EQ(balance.wait_for(std::chrono::seconds(20)), std::future_status::ready);
      was_slow = room.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
    }
    EXPECT_TRUE(was_slow);
  }
  daemon.signal(SIGTERM);
  EXPECT_EQ(daemon.wait().status, 0);
}

TEST_F(Attaching, ACofferTakesOnlySoManyClientsAtATime) {
  DirectPool mount;
  std::vector<std::unique_ptr<Attachment>> clients;
  while (clients.size() < kClientsMax - 1) clients.push_back(mount.attach());
  const auto refused = Attachment::attach(mount.coffer());
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().error, EUSERS);
  clients.pop_back();
  EXPECT_TRUE(Attachment::attach(mount.coffer()));
}

TEST_F(Attaching, AClientThatLosesItsSocketIsNotTakenForDead) {
  DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  const Ino file = put_file(*client, "file", "kept").value();
  ASSERT_EQ(shutdown(client->descriptors()[0], SHUT_RDWR), 0);
  ASSERT_EQ(mount.shell("rm direct/file; sleep 0.2; echo other >direct/other").status, 0);
  std::string content(4, '\0');
  EXPECT_TRUE(call(*client, [&](Engine& engine) {
    return engine.read(file, 0, std::as_writable_bytes(std::span(content)));
  }));
  EXPECT_EQ(content, "kept");
}

TEST_F(Attaching, AnIdleClientHoldsUpNeitherFsckNorTheNextMount) {
  DirectPool mount;
  for (const bool is_killed : {false, true}) {
    const std::unique_ptr<Attachment> client = mount.attach();
    ASSERT_TRUE(put_file(*client, is_killed ? "b" : "a", "kept "));
    if (is_killed) {
      mount.kill(SIGKILL);
    } else {
      mount.unmount();
    }
    EXPECT_EQ(put_file(*client, "after", "").error(), ENOTCONN);
    EXPECT_EQ(mount.fsck().status, 0);
    mount.mount();
    EXPECT_EQ(put_file(*client, "after", "").error(), ENOTCONN);
  }
  EXPECT_EQ(mount.shell("cat direct/*").output, "kept kept ");
}

TEST_F(Attaching, FsckNamesAClientThatIsInACallWhenTheDaemonDies) {
  DirectPool mount;
  const std::unique_ptr<Attachment> client = mount.attach();
  {
    const Attachment::Call running(*client);
    mount.kill(SIGKILL);
    const Finished refused = mount.fsck();
    EXPECT_NE(refused.status, 0);
    EXPECT_THAT(refused.output, HasSubstr("direct_test (pid " + std::to_string(getpid()) + ")"));
  }
  EXPECT_EQ(mount.fsck().status, 0);
}

}  // namespace
}  // namespace pmfuse
