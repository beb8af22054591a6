// Who may attach, and what becomes of a client when the daemon goes.
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "direct/direct_pool.h"
#include "direct/joining.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;

class Attaching : public MountTest {};

TEST_F(Attaching, AClientAndTheMountSeeEachOthersFiles) {
  DirectPool mount;
  EXPECT_THAT(find_direct_coffers(mount.path()).value(), testing::ElementsAre(mount.coffer()));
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

TEST_F(Attaching, OnlyTheRootOfADirectCofferWillDo) {
  DirectPool mount;
  ASSERT_EQ(mount.shell("mkdir direct/below; pmfusectl coffer create plain").status, 0);
  for (const char* path : {".", "plain", "direct/below"}) {
    const auto refused = Attachment::attach(mount / path);
    ASSERT_FALSE(refused) << path;
    EXPECT_THAT(refused.error().message, HasSubstr("--direct"));
  }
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

TEST_F(Attaching, NeedsTheRightToWriteThePool) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can act as another user");
  DirectPool mount;
  const auto error_as_nobody = [&] {
    return Child([&] {
             become_user(65534);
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
  const Directions directions = ask_directions(mount.coffer()).value();
  const Descriptor line(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const sockaddr_un address = socket_address_of(directions.address);
  ASSERT_EQ(connect(line.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  Challenge challenge{};
  Admission answer;
  ASSERT_TRUE(receive_message(line.get(), challenge));
  ASSERT_TRUE(send_message(line.get(), Errand{Errand::kJoin, directions.coffer}));
  ASSERT_TRUE(receive_message(line.get(), answer.welcome, answer.files));
  EXPECT_EQ(answer.welcome.error, EACCES);
  EXPECT_FALSE(answer.files[0]);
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

TEST_F(Attaching, CallsFailAfterAnUnmountAndTheNextMountWaitsForTheClient) {
  DirectPool mount;
  std::unique_ptr<Attachment> client = mount.attach();
  ASSERT_TRUE(put_file(*client, "before", "kept"));
  mount.unmount();
  EXPECT_EQ(put_file(*client, "after", "").error(), ENOTCONN);
  const std::jthread leaver([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    client.reset();
  });
  mount.mount();
  EXPECT_EQ(mount.shell("cat direct/*").output, "kept");
}

TEST_F(Attaching, CallsFailOnceTheDaemonDiesAndFsckNamesTheClient) {
  DirectPool mount;
  std::unique_ptr<Attachment> client = mount.attach();
  ASSERT_TRUE(put_file(*client, "before", "kept"));
  mount.kill(SIGKILL);
  EXPECT_EQ(put_file(*client, "after", "").error(), ENOTCONN);
  const Finished refused = mount.fsck();
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.output, HasSubstr("direct_test (pid " + std::to_string(getpid()) + ")"));
  client.reset();
  EXPECT_EQ(mount.fsck().status, 0);
  mount.mount();
  EXPECT_EQ(mount.shell("cat direct/*").output, "kept");
}

}  // namespace
}  // namespace pmfuse
