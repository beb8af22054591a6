// What programs hold on a mount carries on through a restart.

#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/xattr.h>

#include <set>

#include "restart/fixture.h"

namespace pmfuse {
namespace {

class Restart : public MappingTest {};
PMFUSE_FOR_EACH_CACHE_MODE(Restart);

void put(const Descriptor& file, off_t offset, const std::string& content) {
  ASSERT_EQ(pwrite(file.get(), content.data(), content.size(), offset), std::ssize(content));
}

// Otherwise the kernel's cache would hide what the daemon has lost.
std::string read_from_daemon(const Descriptor& file, std::size_t bytes) {
  must(fdatasync(file.get()));
  posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  return read_at(file, 0, bytes);
}

TEST_P(Restart, OpenAndUnlinkedFilesCarryOnAndAreFreedAtTheirClose) {
  MountedPool mount(cache() + "," + kLazy);
  const pid_t pid = mount.pid();
  const std::string content = noise(1, 2 * kMiB);
  const off_t empty = free_bytes(mount.path());
  {
    const Descriptor removed = open_file(mount / "removed", O_RDWR | O_CREAT);
    const Descriptor later = open_file(mount / "later", O_RDWR | O_CREAT);
    const Descriptor unnamed = open_file(mount.path(), O_RDWR | O_TMPFILE);
    must(unlink((mount / "removed").c_str()));
    must(fsetxattr(removed.get(), "user.note", "kept", 4, 0));
    for (const Descriptor* file : {&removed, &later, &unnamed})
      put(*file, 0, content.substr(0, kMiB));

    restart(mount);
    must(unlink((mount / "later").c_str()));
    for (const Descriptor* file : {&removed, &later, &unnamed})
      put(*file, kMiB, content.substr(kMiB));
    restart(mount);
    write_file(mount / "neighbour", noise(2, 8 * kMiB));  // It would take what had been freed.

    for (const Descriptor* file : {&removed, &later, &unnamed})
      EXPECT_TRUE(read_from_daemon(*file, 3 * kMiB) == content);
    EXPECT_EQ(fgetxattr(removed.get(), "user.note", nullptr, 0), 4);
    must(linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", unnamed.get()).c_str(), AT_FDCWD,
                (mount / "named").c_str(), AT_SYMLINK_FOLLOW));
  }
  EXPECT_TRUE(read_file(mount / "named") == content);
  EXPECT_THAT(mount.shell("rm named neighbour"), Succeeds());
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) == empty; }));
  EXPECT_EQ(statistic(mount.path(), "pid"), pid);
  expect_clean_end(mount);
}

TEST_P(Restart, StoresThroughAMappingHaveTheirSpaceOnAPoolThatFillsUp) {
  MountedPool mount(cache(), 16 * kMiB, TestPool::kFile);
  const std::string content = noise(3, 64 * kPage);
  write_file(mount / "original", noise(4, content.size()));
  ASSERT_THAT(mount.shell("pmfusectl clone original clone"), Succeeds());
  {
    const FileMapping holes(make_sparse(mount / "holes", std::ssize(content)));
    const FileMapping shared(mount / "clone");
    for (const FileMapping* mapping : {&holes, &shared}) mapping->store(0, content);
    restart(mount);
    // This has the kernel write the pages back, and only what was set aside can take them.
    fill_up(mount / "ballast");
    restart(mount);
    for (const FileMapping* mapping : {&holes, &shared})
      EXPECT_EQ(msync(mapping->data(), content.size(), MS_SYNC), 0);
  }
  expect_clean_end(mount);
  for (const char* name : {"holes", "clone"}) EXPECT_TRUE(read_file(mount / name) == content);
  EXPECT_TRUE(read_file(mount / "original") == noise(4, content.size()));
}

TEST_P(Restart, SpaceThatAReaderHadSetAsideComesBack) {
  MountedPool mount(cache());
  write_file(mount / "original", noise(4, kMiB));
  ASSERT_THAT(mount.shell("pmfusectl clone original clone"), Succeeds());
  make_sparse(mount / "holes", kMiB);
  const off_t before = free_bytes(mount.path());
  {
    const FileMapping holes(mount / "holes");
    const FileMapping shared(mount / "clone");
    EXPECT_EQ(without_zeros(std::string(holes.data(), kMiB)), "");
    EXPECT_TRUE(std::string(shared.data(), kMiB) == noise(4, kMiB));
    restart(mount);
  }
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) == before; }));
  EXPECT_EQ(stat_of(mount / "holes").st_blocks, 0);
  expect_clean_end(mount);
}

TEST_P(Restart, ARenameStillWaitsForStoresThroughAMapping) {
  MountedPool mount(cache());
  {
    const FileMapping mapping(make_sparse(mount / "new", kPage));
    mapping.store(0, "stored");
    restart(mount);
    must(rename((mount / "new").c_str(), (mount / "saved").c_str()));
    ask_daemon(mount.path(), {kSyncCommand}).value();
    mount.kill(SIGKILL);
  }
  mount.mount();
  EXPECT_EQ(without_zeros(read_file(mount / "saved")), "stored");
}

class Restarting : public RootMountTest {};

TEST_F(Restarting, AFileThatIsBeingMovedToAnotherCofferIsStillInOneOfThem) {
  MountedPool mount(kLazy);
  ASSERT_THAT(mount.shell("pmfusectl coffer create --mode sync from; pmfusectl coffer create to;"
                          "echo text >from/file"),
              Succeeds());
  {
    const Descriptor copy = open_file(mount / "to/file", O_WRONLY | O_CREAT);
    restart(mount);
    put(copy, 0, "text\n");
  }
  must(unlink((mount / "from/file").c_str()));
  crash_and_mount(mount);
  EXPECT_THAT(mount.shell("ls from; cat to/file"), Prints("text\n"));
}

TEST_F(Restarting, FilesThatAreSyncedAndThenNamedStillKeepTheirOrder) {
  MountedPool mount(kLazy);
  ASSERT_THAT(mount.shell("mkdir objects tmp refs; echo 1 >tmp/a; sync tmp/a\n"
                          "pmfusectl restart .; ln tmp/a objects/a\n"
                          "echo a >refs/new; sync refs/new; mv refs/new refs/head; sync refs"),
              Succeeds());
  crash_and_mount(mount);
  EXPECT_THAT(mount.shell("cat objects/$(cat refs/head)"), Prints("1\n"));
}

TEST_F(Restarting, AFileOfADeletedSnapshotLivesUntilItsClose) {
  MountedPool mount;
  write_file(mount / "file", noise(1, kMiB));
  ASSERT_THAT(mount.shell("pmfusectl snapshot . then"), Succeeds());
  {
    const Descriptor file = open_file(mount / "then/file", O_RDONLY);
    ASSERT_THAT(mount.shell("pmfusectl snapshot delete then; rm file"), Succeeds());
    restart(mount);
    write_file(mount / "neighbour", noise(2, 8 * kMiB));
    EXPECT_TRUE(read_from_daemon(file, kMiB) == noise(1, kMiB));
  }
  expect_clean_end(mount);
}

TEST_F(Restarting, ListingsLocksWatchesHandlesAndWorkingDirectoriesCarryOn) {
  MountedPool mount;
  ASSERT_THAT(
      mount.shell("mkdir many gone; touch many/file-with-a-long-name-{1..3000}; echo hi >a"),
      Succeeds());
  {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir((mount / "many").c_str()), closedir);
    std::multiset<std::string> names = {readdir(listing.get())->d_name};
    const Descriptor locked = open_file(mount / "a", O_RDWR);
    struct flock range {
      .l_type = F_WRLCK, .l_len = 1
    };
    must(flock(locked.get(), LOCK_EX) + fcntl(locked.get(), F_OFD_SETLK, &range));
    const Descriptor watcher(must(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)));
    must(inotify_add_watch(watcher.get(), mount.path().c_str(), IN_CREATE));
    const FileHandle handle = handle_of(mount / "a");

    EXPECT_THAT(mount.shell("top=$PWD; cd gone; rmdir ../gone; pmfusectl restart $top >/dev/null;"
                            "stat -c %h .; cd $top/many; pmfusectl restart . >/dev/null; cat ../a"),
                Prints("0\nhi\n"));

    while (const dirent* entry = readdir(listing.get())) names.insert(entry->d_name);
    EXPECT_EQ(names.size(), 3002U);
    EXPECT_EQ(std::set(names.begin(), names.end()).size(), 3002U);
    const Descriptor rival = open_file(mount / "a", O_RDWR);
    EXPECT_EQ(flock(rival.get(), LOCK_EX | LOCK_NB), -1);
    EXPECT_EQ(fcntl(rival.get(), F_OFD_SETLK, &range), -1);
    write_file(mount / "seen", "");
    std::array<char, 256> event{};
    ASSERT_GT(read(watcher.get(), event.data(), event.size()), 0);
    EXPECT_STREQ(&event[sizeof(inotify_event)], "seen");
    EXPECT_EQ(read_at(open_handle(mount.path(), handle), 0, 9), "hi\n");
  }
  expect_clean_end(mount);
}

// volume_test.cpp has a reclaim that is sure to be unfinished.
TEST_F(Restarting, ACrashedPoolGoesFromReadOnlyToWritableAndIsReclaimed) {
  MountedPool mount;
  const off_t empty = free_bytes(mount.path());
  ASSERT_THAT(mount.shell("exec 3>leak; rm leak; head -c 4M /dev/zero >&3; pmfusectl sync .;" +
                          fmt::format("kill -9 {}", mount.pid())),
              Succeeds());
  mount.kill(SIGKILL);
  mount.mount("ro");  // Which reclaims nothing.
  restart(mount);
  ASSERT_THAT(
      run_shell(fmt::format("pmfuse -o remount,rw {} {}", mount.pool().path(), mount.path())),
      Succeeds());
  {
    const Descriptor file = open_file(mount.path(), O_RDWR | O_TMPFILE);
    put(file, 0, noise(5, kMiB));
    restart(mount);
    EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) > empty - 2 * kMiB; }));
    write_file(mount / "neighbour", noise(6, 32 * kMiB));
    EXPECT_TRUE(read_from_daemon(file, kMiB) == noise(5, kMiB));
  }
  expect_clean_end(mount);
}

}  // namespace
}  // namespace pmfuse
