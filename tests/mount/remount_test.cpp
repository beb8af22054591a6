// `-o remount`: what changes, what is durable, and what is refused. mount(8)'s part in it is in
// front_ends_test.cpp.

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <csignal>

#include "coffers/client.h"
#include "mount/helpers.h"

namespace pmfuse {
namespace {

Finished change(const MountedPool& mount, const std::string& options) {
  return run(
      {built_program("pmfuse"), mount.pool().path(), mount.path(), "-o", "remount," + options});
}

bool is_read_only(const MountedPool& mount) {
  struct statvfs status {};
  must(statvfs(mount.path().c_str(), &status));
  const bool in_kernel = (status.f_flag & ST_RDONLY) != 0;
  EXPECT_THAT(ask_daemon(mount.path(), {kStatsCommand}).value(),
              HasSubstr(fmt::format("\"read_only\":{}", in_kernel)));
  return in_kernel;
}

class Remount : public RootMountTest {};
class RemountInEachMode : public InEachCacheMode<RootMountTest> {};
PMFUSE_FOR_EACH_CACHE_MODE(RemountInEachMode);

TEST_P(RemountInEachMode, GoingReadOnlyMakesEverythingDurable) {
  MountedPool mount(cache() + "," + kLazy, 16 << 20);
  const std::string content = noise(1, 1 << 20);
  write_file(mount / "written", content);
  write_file(mount / "mapped", std::string(content.size(), 'x'));
  {
    const Descriptor file = open_file(mount / "mapped", O_RDWR);
    void* pages = mmap(nullptr, content.size(), PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (pages == MAP_FAILED) {
      ASSERT_EQ(GetParam(), "none");  // Before Linux 6.6.
      write_file(mount / "mapped", content);
    } else {
      std::memcpy(pages, content.data(), content.size());
      must(munmap(pages, content.size()));
    }
  }
  ASSERT_THAT(change(mount, "ro"), Prints(""));
  mount.kill(SIGKILL);
  EXPECT_THAT(run({built_program("fsck.pmfuse"), "-nv", mount.pool().path()}).output,
              HasSubstr("ended cleanly"));
  mount.mount();
  EXPECT_TRUE(read_file(mount / "written") == content);
  EXPECT_TRUE(read_file(mount / "mapped") == content);
}

TEST_F(Remount, AReadOnlyMountWritesNothingAndKeepsItsOpenFiles) {
  MountedPool mount("cache=none,strictatime", 16 << 20, TestPool::kFile);
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; echo one > c/f; touch gone; rm gone"),
              Succeeds());
  const Descriptor reader = open_file(mount / "c/f", O_RDONLY);
  ASSERT_THAT(change(mount, "ro"), Succeeds());
  EXPECT_TRUE(is_read_only(mount));
  const std::string before = read_file(mount.pool().path());
  EXPECT_EQ(content_of(reader), "one\n");
  for (const std::string command : {"touch new", "pmfusectl coffer create d", "pmfusectl compact .",
                                    "pmfusectl coffer set --quota 8M c"}) {
    EXPECT_THAT(mount.shell(command), FailsWith(1, "ead-only"));
  }
  EXPECT_THAT(mount.fsck(), Succeeds()) << "readers share the pool";
  EXPECT_TRUE(read_file(mount.pool().path()) == before);

  ASSERT_THAT(change(mount, "rw"), Succeeds());
  EXPECT_FALSE(is_read_only(mount));
  EXPECT_THAT(mount.fsck(), FailsWith(8, "in use"));
  ASSERT_THAT(mount.shell("echo two >> c/f; rm c/f"), Succeeds());
  EXPECT_EQ(content_of(reader), "one\ntwo\n");
}

TEST_F(Remount, AMountThatBeganReadOnlyAfterACrashBecomesWritable) {
  DirectMount direct(kLazy);
  MountedPool& mount = direct.mount;
  ASSERT_THAT(mount.shell("echo kept > f; echo old > d/g; sync f; echo lost > h"), Succeeds());
  mount.kill(SIGKILL);
  mount.mount("ro");
  const Descriptor reader = open_file(mount / "f", O_RDONLY);
  ASSERT_THAT(mount.shell("cat d/g; ls d"), Prints("old\ng\n"));
  EXPECT_FALSE(Attachment::attach(direct.path()));

  ASSERT_THAT(change(mount, "rw"), Succeeds());
  EXPECT_THAT(ask_daemon(mount.path(), {kStatsCommand}).value(), Not(HasSubstr("read-only")));
  ASSERT_THAT(mount.shell("echo more >> f"), Succeeds());
  EXPECT_EQ(content_of(reader), "kept\nmore\n");
  {
    const TestClient client(direct.path());
    client.move(client.root(), "g", client.root(), "moved");
    EXPECT_THAT(mount.shell("test ! -e d/g; ls d"), Prints("moved\n"));
  }
  ASSERT_TRUE(sync_mount(mount.path()));
  mount.kill(SIGKILL);
  EXPECT_THAT(mount.fsck(), Succeeds());
  mount.mount();
  EXPECT_EQ(read_file(mount / "f"), "kept\nmore\n");
}

TEST_F(Remount, AnotherReaderKeepsItReadOnly) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  mount.remount("ro");
  {
    const Descriptor other = open_file(mount.pool().path(), O_RDONLY);
    must(flock(other.get(), LOCK_SH));
    EXPECT_THAT(change(mount, "rw"), FailsWith(1, "another read-only mount"));
  }
  EXPECT_TRUE(is_read_only(mount));
  EXPECT_NE(flock(open_file(mount.pool().path(), O_RDONLY).get(), LOCK_EX | LOCK_NB), 0);
  EXPECT_THAT(change(mount, "rw"), Succeeds());
}

TEST_F(Remount, WritersMakeItBusyAndClientsObeyIt) {
  const DirectMount direct;
  {
    const Descriptor writer = open_file(direct.mount / "f", O_WRONLY | O_CREAT);
    EXPECT_THAT(change(direct.mount, "ro"), FailsWith(1, "open for writing"));
    EXPECT_EQ(write(writer.get(), "x", 1), 1);
  }
  {
    const TestClient client(direct.path());
    const auto count_writers = [&](int change) {
      const Attachment::Call call(client.attachment());
      client.attachment().count_writers(change);
    };
    const Ino file = client.make_file("still", "");
    count_writers(1);
    EXPECT_THAT(change(direct.mount, "ro"), FailsWith(1, "direct clients have files open"));
    count_writers(-1);
    ASSERT_TRUE(eventually([&] { return change(direct.mount, "ro").status == 0; }));
    EXPECT_EQ(client.write(file, "fails").error(), EROFS);
    EXPECT_THAT(change(direct.mount, "rw"), Succeeds());
    EXPECT_TRUE(client.write(file, "works"));
  }
  {
    write_file(direct / "removed", "kept");
    const Descriptor reader = open_file(direct / "removed", O_RDONLY);
    must(unlink((direct / "removed").c_str()));
    EXPECT_THAT(change(direct.mount, "ro"), FailsWith(1, "open and removed"));
    EXPECT_EQ(content_of(reader), "kept");
  }
  // The daemon hears of the close a moment later.
  ASSERT_TRUE(eventually([&] { return change(direct.mount, "ro").status == 0; }));
  EXPECT_FALSE(Attachment::attach(direct.path()));
  EXPECT_EQ(read_file(direct / "still"), "works");
}

TEST_F(Remount, FlagsTakeEffectInTheKernelAndTheDaemon) {
  MountedPool mount("sync,noatime,cache=none," + kLazy, 16 << 20);
  ASSERT_THAT(mount.shell("cp /bin/true t; ln -s t link; touch -a -d @5 t"), Succeeds());
  ASSERT_THAT(change(mount, "noexec,nosymfollow,nosuid"), Succeeds());
  EXPECT_THAT(mount_entry(mount.path()), HasSubstr("rw,nosuid,noexec,noatime,nosymfollow"));
  EXPECT_THAT(mount.shell("./t"), FailsWith(126, "Permission denied"));
  EXPECT_THAT(mount.shell("cat link"), FailsWith(1, "symbolic links"));
  EXPECT_THAT(mount.shell("cat t > /dev/null; stat -c %X t; mkdir async"), Prints("5\n"));
  EXPECT_GT(statistic(mount.path(), "backlog.records"), 0);

  ASSERT_THAT(change(mount, "sync,relatime"), Succeeds());
  EXPECT_THAT(mount.shell("cat link > /dev/null; stat -c %X t"), Not(Prints("5\n")));
  ASSERT_THAT(mount.shell("./t; mkdir sync"), Succeeds());
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_THAT(mount.shell("rmdir async sync"), Succeeds());
}

TEST_F(Remount, LeavingSyncStartsThePersister) {
  MountedPool mount("sync,persist_interval=5ms", 16 << 20);
  ASSERT_THAT(change(mount, "async"), Succeeds());
  must(mkdir((mount / "d").c_str(), 0755));
  EXPECT_TRUE(eventually([&] { return statistic(mount.path(), "backlog.records") == 0; }));
}

TEST_F(Remount, OtherOptionsMayOnlyBeRepeated) {
  MountedPool mount("cache=none,threads=3", 16 << 20, TestPool::kFile);
  const std::string entry = mount_entry(mount.path());
  for (const std::string option :
       {"cache=writeback", "threads=4", "nodirect", "noallow_other", "size=1G", "auto_unmount"})
    EXPECT_THAT(change(mount, "ro," + option), FailsWith(1, "'" + option + "': a remount cannot"));
  EXPECT_THAT(change(mount, "ro,colour=blue"), FailsWith(2, "no such option"));
  EXPECT_THAT(run({built_program("pmfuse"), "/other", mount.path(), "-o", "remount,ro"}),
              FailsWith(1, "not of /other"));
  EXPECT_THAT(run({built_program("pmfuse"), mount.pool().path(), "/", "-o", "remount,ro"}),
              FailsWith(1, "no pool is mounted there"));
  EXPECT_EQ(mount_entry(mount.path()), entry);
  EXPECT_THAT(change(mount, "ro,cache=none,threads=3,size=16M,user_id=0"), Succeeds());
}

TEST_F(Remount, CallsGoOnMeanwhile) {
  MountedPool mount("cache=none", 32 << 20);
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; echo text > c/f"), Succeeds());
  std::jthread user([&](const std::stop_token& token) {
    for (; !token.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(200))) {
      EXPECT_EQ(read_file(mount / "c/f"), "text\n");
      EXPECT_TRUE(mkfifo((mount / "p").c_str(), 0600) == 0 || errno == EROFS || errno == EEXIST);
      unlink((mount / "p").c_str());
    }
  });
  for (int round = 0; round < 4; ++round) {
    // The kernel refuses while a change is under way.
    ASSERT_TRUE(eventually([&] { return change(mount, "ro").status == 0; }));
    ASSERT_THAT(change(mount, round % 2 == 0 ? "rw,sync" : "rw"), Succeeds());
  }
  user = {};
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
}

}  // namespace
}  // namespace pmfuse
