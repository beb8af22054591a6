// A direct client's way to a true descriptor on the mount.

#include "direct/reopen.h"

#include <filesystem>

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
  must_succeed(client(&Engine::unlink, client.root(), "moved"));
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

  must_succeed(client(&Engine::rmdir, outer, "inner"));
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

TEST_F(Reopen, AnUncountedDescriptorCanBeMadeToCount) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino ino = client.make_file("file", "");
  {
    const Descriptor file = reopened(client, ino, O_RDWR | O_DIRECT);
    client.write(ino, "text").value();
    EXPECT_TRUE(count_as_cached(file.get()));
    EXPECT_TRUE(count_as_cached(file.get()));
    EXPECT_FALSE(client.may_read(ino));
    void* const page = mmap(nullptr, 4, PROT_READ, MAP_SHARED, file.get(), 0);
    ASSERT_NE(page, MAP_FAILED);
    EXPECT_STREQ(static_cast<char*>(page), "text");
    munmap(page, 4);
  }
  EXPECT_TRUE(eventually([&] { return client.may_read(ino); }));
  EXPECT_EQ(count_as_cached(open_file(d.mount / "plain", O_RDWR | O_CREAT).get()), refuse(ENOTTY));
}

TEST_F(Reopen, ANameWorksOnlyWithTheSecretAndForWhatAClientHolds) {
  const DirectMount d;
  const TestClient client(d.path());
  const Ino held = client.make_file("held", "");
  const Ino directory = client.make(client.root(), "directory", S_IFDIR | 0755);
  const Ino removed = client.make_file("removed", "");
  must_succeed(client(&Engine::unlink, client.root(), "removed"));
  client(&Engine::forget, removed, 1U);
  const std::uint64_t secret = [&] {
    const Attachment::Call call(client.attachment());
    return client.attachment().secret();
  }();
  const auto error_for = [&](Ino ino, std::uint64_t key) {
    const ClientName name{ClientName::Purpose::kFind, ino, key};
    return error_of(access((d / name.text()).c_str(), F_OK));
  };
  EXPECT_EQ(error_for(held, secret), 0);
  EXPECT_EQ(error_for(held, secret + 1), ENOENT);
  EXPECT_EQ(error_for(removed, secret), ENOENT);
  EXPECT_EQ(error_for(directory, secret), ENOENT);
  EXPECT_EQ(error_for(kRootIno, secret), ENOENT);
  EXPECT_EQ(error_for(~Ino{0}, secret), ENOENT);
}

TEST_F(ReopenAsRoot, NeedsNoPermissionAndLeavesNoneBehind) {
  const DirectMount d;
  must(chown(d.mount.pool().path().c_str(), kBob, kBob));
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

        const Ino given = client.make_file("given", "", 0600);
        client(&Engine::set_attributes, given, AttributeChange{.uid = kAlice}).value();
        report("given", O_RDWR, reopened(client, given, O_RDWR));

        const Ino outer = client.make(client.root(), "outer", S_IFDIR);
        const Ino inner = client.make(outer, "inner", S_IFDIR);
        client.chmod(client.root(), 0);
        report("outer/inner", O_DIRECTORY, reopened(client, inner, O_DIRECTORY));
        report("own", O_RDWR, reopened(client, own, O_RDWR, d / "own"));
        return 0;
      }).wait();
  EXPECT_THAT(bob, Prints("own 444 true EACCES\ngiven 600 false EACCES\n"
                          "outer/inner 0 true EACCES\nown 444 true EACCES\n"));
  EXPECT_EQ(read_file(d / "own"), "text");
}

}  // namespace
}  // namespace pmfuse
