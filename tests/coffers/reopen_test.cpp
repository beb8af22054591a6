// A direct client's way to a true descriptor on the mount.

#include "direct/client/reopen.h"

#include <filesystem>
#include <thread>

#include "coffers/client.h"
#include "control/client_names.h"

namespace pmfuse {
namespace {

class Reopen : public MountTest {};
class ReopenAsRoot : public RootMountTest {};

Descriptor reopened(const TestClient& client, Ino ino, int flags, const std::string& hint = "") {
  Result<Descriptor> file = reopen_on_mount(client.attachment(), ino, flags, hint);
  if (!file) throw std::system_error(file.error(), std::generic_category(), "cannot reopen");
  return *std::move(file);
}

std::string shown_path(const Descriptor& file) {
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()));
}

TEST_F(Reopen, UsesAGoodHintAndTheLowestNumber) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino ino = client.make_file("file", "text");
  const int lowest = open_file("/", O_PATH).get();
  const Descriptor file =
      reopened(client, ino, O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_TRUNC, d / "file");
  EXPECT_EQ(file.get(), lowest);
  EXPECT_EQ(shown_path(file), d / "file");
  EXPECT_EQ(fcntl(file.get(), F_GETFL) & (O_ACCMODE | O_APPEND), O_RDWR | O_APPEND);
  EXPECT_EQ(fcntl(file.get(), F_GETFD), 0);
  EXPECT_EQ(content_of(file), "text");
}

TEST_F(Reopen, FindsAFileThatHasMovedOrGoneAndLeavesItsSuccessorsLocks) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino ino = client.make_file("file", "mine");
  client.move(client.root(), "file", client.root(), "moved");
  client.make_file("file", "another");
  const Descriptor successor = open_file(d / "file", O_RDWR);
  struct flock lock = {.l_type = F_WRLCK};
  must(fcntl(successor.get(), F_SETLK, &lock));

  EXPECT_EQ(content_of(reopened(client, ino, O_RDONLY, d / "file")), "mine");
  must(unlink((d / "moved").c_str()));
  const Descriptor orphan = reopened(client, ino, O_RDWR, d / "moved");
  client(&Engine::forget, ino, 1U);
  must(pwrite(orphan.get(), "M", 1, 0));
  EXPECT_EQ(content_of(orphan), "Mine");
  EXPECT_THAT(d.shell("ls -A"), Prints("file\n"));
  must(fcntl(successor.get(), F_OFD_GETLK, &lock));
  EXPECT_EQ(lock.l_type, F_WRLCK);
}

TEST_F(Reopen, GivesADirectoryItsRealPath) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino outer = client.make(client.root(), "outer", S_IFDIR | 0755);
  const Ino inner = client.make(client.root(), "old", S_IFDIR | 0755);
  client.move(client.root(), "old", outer, "inner");
  EXPECT_EQ(shown_path(reopened(client, inner, O_DIRECTORY, d / "old")), d / "outer/inner");
  EXPECT_EQ(shown_path(reopened(client, client.root(), O_PATH)), d.path());

  must(rename(d.path().c_str(), (d.mount / "e").c_str()));
  EXPECT_EQ(shown_path(reopened(client, inner, O_DIRECTORY)), d.mount / "e/outer/inner");
  EXPECT_EQ(content_of(reopened(client, client.make_file("file", "text"), O_RDONLY)), "text");

  must(rmdir((d.mount / "e/outer/inner").c_str()));
  struct stat status {};
  must(fstat(reopened(client, inner, O_DIRECTORY).get(), &status));
  EXPECT_EQ(status.st_ino, inner);
  EXPECT_EQ(status.st_nlink, 0);
}

TEST_F(Reopen, LeavesNothingThatKeepsAMovedCofferInUse) {
  const DirectMount d;
  {
    const TestClient client(d.path());
    must(rename(d.path().c_str(), (d.mount / "e").c_str()));
    reopened(client, client.make_file("file", "text"), O_RDONLY);
  }
  ASSERT_TRUE(eventually([&] { return listed(d.mount, "/e", "clients") == "0"; }));
  EXPECT_THAT(d.mount.shell("pmfusectl coffer delete --force e; ls -A"), Prints(""));
}

// The errno of a lookup of the name that the client issues for `ino`, after `change`.
int error_for_name(const DirectMount& d, const TestClient& client, Ino ino,
                   const std::function<void(ClientName&)>& change) {
  int error = -1;
  must_succeed(client.attachment().with_client_name(ino, [&](ClientName name) {
    change(name);
    error = error_of(access((d / name.text()).c_str(), F_OK));
  }));
  return error;
}

TEST_F(Reopen, ANameWorksOnceAndForOneInodeThatItsClientHolds) {
  const DirectMount d;
  const TestClient client(d.path());
  const TestClient other(d.path());
  const Ino held = client.make_file("held", "");
  const Ino second = client.make_file("second", "");
  const Ino others = other.make_file("other's", "");
  const auto as_issued = [](ClientName&) {};
  EXPECT_EQ(error_for_name(d, client, held, as_issued), 0);
  EXPECT_EQ(error_for_name(d, client, held, [](ClientName& name) { name.token += 2; }), ENOENT);
  EXPECT_EQ(error_for_name(d, client, held, [](ClientName& name) { name.token = 0; }), ENOENT);
  EXPECT_EQ(error_for_name(d, client, held, [&](ClientName& name) { name.ino = second; }), ENOENT);
  const auto use_first = [&](ClientName& name) { must(access((d / name.text()).c_str(), F_OK)); };
  EXPECT_EQ(error_for_name(d, client, held, use_first), ENOENT);
  for (const Ino ino : {others, kRootIno, Ino{UINT64_MAX}})
    EXPECT_EQ(error_for_name(d, client, ino, as_issued), ENOENT) << ino;

  std::string unused;
  must_succeed(client.attachment().with_client_name(
      held, [&](const ClientName& name) { unused = name.text(); }));
  EXPECT_EQ(error_of(access((d / unused).c_str(), F_OK)), ENOENT);
}

TEST_F(Reopen, AGrantWorksOnceAndForOneThread) {
  const DirectMount d;
  const TestClient client(d.path());
  const auto grant_for = [&](Ino ino) {
    Descriptor directory;
    must_succeed(client.attachment().with_client_name(
        ino, [&](const ClientName& name) { directory = open_file(d / name.text(), O_PATH); }));
    return directory;
  };
  const auto error_in = [](const Descriptor& directory) {
    return error_of(Descriptor(openat(directory.get(), kEntryToCreate, O_CREAT, 0)).get());
  };
  const Descriptor grant = grant_for(client.make_file("file", ""));
  std::thread([&] { EXPECT_EQ(error_in(grant), ENOENT); }).join();
  EXPECT_EQ(error_in(grant), 0);
  EXPECT_EQ(error_in(grant), ENOENT);

  const Descriptor named = grant_for(client.make(client.root(), "directory", S_IFDIR | 0755));
  EXPECT_EQ(error_of(faccessat(named.get(), kEntryToFind, F_OK, 0)), ENOENT);
}

TEST_F(Reopen, TheNameThatADescriptorShowsIsSpentAndHoldsNoSpace) {
  const DirectMount d;
  const TestClient client(d.path());
  const std::uint64_t inodes = space_of(d.path()).f_files - space_of(d.path()).f_ffree;
  const Ino ino = client.make_file("file", "text");
  must_succeed(client(&Engine::unlink, client.root(), "file"));
  {
    const Descriptor file = reopened(client, ino, O_RDWR);
    const std::filesystem::path shown = shown_path(file);
    EXPECT_EQ(error_of(access(shown.parent_path().c_str(), F_OK)), ENOENT) << shown;
    client(&Engine::forget, ino, 1U);
  }
  EXPECT_TRUE(eventually([&] {
    const struct statvfs space = space_of(d.path());
    return space.f_files - space.f_ffree == inodes;
  }));
}

TEST_F(ReopenAsRoot, ANameIsNoUseToAnotherUser) {
  const DirectMount d;
  const TestClient client(d.path());
  const auto try_as_bob = [&](ClientName& name) {
    Child bob([&] {
      become_user(kBob);
      return error_of(access((d / name.text()).c_str(), F_OK));
    });
    EXPECT_EQ(bob.wait().status, ENOENT);
  };
  EXPECT_EQ(error_for_name(d, client, client.make_file("file", "", 0600), try_as_bob), 0);
}

TEST_F(ReopenAsRoot, NeedsNoPermissionAndTheKernelNeverHasFalseAttributes) {
  const DirectMount d;
  must(chown(d.mount.pool().path().c_str(), kBob, kBob));
  must(chown(d.path().c_str(), kBob, kBob));
  const Finished bob =
      Child([&] {
        become_user(kBob);
        const TestClient client(d.path());
        const auto report = [&](const std::string& name, int flags, const Descriptor& file) {
          struct stat status {};
          must(fstat(file.get(), &status));
          const int error = error_of(open((d / name).c_str(), flags));
          fmt::print("{} {:o} {} {}\n", name, status.st_mode & ALLPERMS, status.st_uid == kBob,
                     strerrorname_np(error));
        };
        const Ino own = client.make_file("own", "", 0444);
        const Descriptor file = reopened(client, own, O_WRONLY, d / "own");
        must(write(file.get(), "text", 4));
        report("own", O_WRONLY, file);

        const Ino given = client.make_file("given", "", 0400);
        client(&Engine::set_attributes, given, AttributeChange{.uid = kAlice}).value();
        const Descriptor watched = open_file(d / "given", O_PATH);
        std::atomic<bool> saw_false{false};
        std::jthread watcher([&](const std::stop_token& stop) {
          for (struct statx copy{}; !stop.stop_requested(); usleep(10)) {
            statx(watched.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &copy);
            if (copy.stx_uid != kAlice || copy.stx_mode != (S_IFREG | 0400)) saw_false = true;
          }
        });
        for (int round = 0; round < 100; ++round) reopened(client, given, O_RDWR, d / "given");
        report("given", O_RDWR, reopened(client, given, O_RDWR));

        must(chmod(d.path().c_str(), 0));
        report("own", O_RDWR, reopened(client, own, O_RDWR, d / "own"));
        return saw_false ? 1 : 0;
      }).wait();
  EXPECT_THAT(bob, Prints("own 444 true EACCES\ngiven 400 false EACCES\nown 444 true EACCES\n"));
  EXPECT_EQ(read_file(d / "own"), "text");
}

}  // namespace
}  // namespace pmfuse
