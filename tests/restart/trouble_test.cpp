// Restarting a daemon whose pool is damaged, or which is at one of its limits.

#include <sys/prctl.h>
#include <sys/resource.h>

#include "direct/direct_pool.h"
#include "format/objects.h"
#include "restart/fixture.h"

namespace pmfuse {
namespace {

class RestartInTrouble : public RootMountTest {};

// Returns what was there.
std::string overwrite_pool(const MountedPool& mount, Offset offset, const std::string& bytes) {
  const Descriptor pool = open_file(mount.pool().path(), O_RDWR);
  std::string old = read_at(pool, static_cast<off_t>(offset), bytes.size());
  must(pwrite(pool.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
  return old;
}

TEST_F(RestartInTrouble, DamageThatWasFoundIsStillReported) {
  MountedPool mount("", 16 * kMiB, TestPool::kFile);
  const std::string content = noise(1, kPage);
  write_file(mount / "file", content);
  mount.unmount();
  const auto at = static_cast<off_t>(read_file(mount.pool().path()).find(content));
  must(pwrite(open_file(mount.pool().path(), O_WRONLY).get(), "damage", 6, at));
  mount.mount();
  ASSERT_NE(mount.shell("pmfusectl scrub .").status, 0);
  const auto reports = [&] {
    return mount.shell("pmfusectl health . || pmfusectl scrub --status --json .");
  };
  const Finished before = reports();
  EXPECT_THAT(before.output, HasSubstr("/file"));
  restart(mount);
  EXPECT_EQ(reports().output, before.output);
}

TEST_F(RestartInTrouble, ARefusedStoreStillSignalsItsWriterAndIsNotForgotten) {
  MountedPool mount;
  write_file(mount / "file", "text");
  EXPECT_EQ(status_of([&] {
              const FileMapping file(mount / "file");
              require(mount.shell("chattr +i file").status == 0, "chattr");
              restart(mount);
              file.store(0, "lost");
              syncfs(open_file(mount.path(), O_RDONLY).get());
              sleep(30);
            }),
            kDiedOfSigbus);
  restart(mount);
  EXPECT_THAT(mount.shell("pmfusectl health ."), FailsWith(1, "4 B of cached data is lost"));
  EXPECT_EQ(mount.kill(SIGTERM), 1);
}

TEST_F(RestartInTrouble, AStoppedCofferStaysStoppedAndKeepsItsUnlinkedFiles) {
  MountedPool mount("", 16 * kMiB, TestPool::kFile);
  must(mkdir((mount / "bad").c_str(), 0755));
  const Offset inode = stat_of(mount / "bad").st_ino * kInodeBytes;
  mount.unmount();
  overwrite_pool(mount, inode, noise(1, kInodeBytes));
  const auto stop_and_restart = [&] {
    EXPECT_THAT(mount.shell("ls bad"), FailsWith(2, "Input/output error"));
    restart(mount);
    EXPECT_THAT(mount.shell("pmfusectl health ."), FailsWith(1, "stopped"));
  };
  mount.mount("ro");
  stop_and_restart();

  mount.remount("cache=none");
  const Descriptor file = open_file(mount.path(), O_RDWR | O_TMPFILE);
  must(write(file.get(), "kept", 4));
  stop_and_restart();
  EXPECT_EQ(read_at(file, 0, 9), "kept");
}

// The running daemon has read these once, and does not need them again.
TEST_F(RestartInTrouble, DamageThatWouldKeepThePoolFromOpeningDoesNotEndTheMount) {
  const MountedPool mount("cache=none,noatime", 16 * kMiB, TestPool::kFile);
  write_file(mount / "file", "served");
  ASSERT_THAT(mount.shell("pmfusectl sync ."), Succeeds());
  const CofferId root = 1;
  for (const Offset offset : {epoch_at(root), root_inode_at(root), generation_limit_at()}) {
    const std::string sound = overwrite_pool(mount, offset, noise(1, 8));
    EXPECT_THAT(try_restart(mount), FailsWith(1, "would not open again")) << offset;
    EXPECT_EQ(read_file(mount / "file"), "served");
    overwrite_pool(mount, offset, sound);
  }
  restart(mount);
}

// A hole in a file on a full tmpfs is a bad page. A huge page could hide the hole.
TEST_F(RestartInTrouble, BadPagesAreStillKnown) {
  const TestDirectory home;
  EXPECT_THAT(run_shell(R"(mkdir small m; mount -t tmpfs -o size=17M tmpfs small
                           pmfuse -fq -o size=16M,cache=none small/pool m 2>/dev/null &
                           trap 'kill -CONT $!; kill $!; wait' EXIT
                           until mountpoint -q m; do kill -0 $!; sleep 0.01; done
                           printf 'marker%4090s' >m/file; pmfusectl sync m
                           at=$(grep -abo marker small/pool | cut -d: -f1)
                           kill -STOP $!
                           until ! grep -L stopped /proc/$!/task/*/status | grep -q .; do :; done
                           fallocate -p -o $at -l 4096 small/pool
                           cat /dev/zero >small/ballast 2>/dev/null || kill -CONT $!
                           cat m/file 2>/dev/null || pmfusectl restart m >/dev/null
                           pmfusectl stats --json m | jq -j '[.restarts, .bad_pages] | @csv')",
                        home.path(),
                        [] {
                          enter_private_mounts();
                          must(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
                        }),
              Prints("1,1"));
}

void limit_daemon(const MountedPool& mount, decltype(RLIMIT_NOFILE) resource, rlim_t most) {
  rlimit limit{};
  must(prlimit(mount.pid(), resource, nullptr, &limit));
  limit.rlim_cur = std::min(most, limit.rlim_max);
  must(prlimit(mount.pid(), resource, &limit, nullptr));
}

TEST_F(RestartInTrouble, ALimitOnFileSizesDoesNotEndTheMount) {
  const MountedPool mount;
  limit_daemon(mount, RLIMIT_FSIZE, 100'000);
  EXPECT_THAT(try_restart(mount), FailsWith(1, "File too large; raise the daemon's limits"));
  limit_daemon(mount, RLIMIT_FSIZE, RLIM_INFINITY);
  restart(mount);
}

// The first limit that lets the old daemon go as far as the exec must do for the new one.
TEST_F(RestartInTrouble, NoLimitOnDescriptorsEndsTheMount) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs a pipe to check a vptr, and calls the vptr invalid if it gets none";
#endif
  const DirectPool mount;
  const std::array clients = {mount.attach(), mount.attach(), mount.attach()};
  rlim_t most = listing_of(fmt::format("/proc/{}/fd", mount.pid())).size();
  for (;; ++most) {
    limit_daemon(mount, RLIMIT_NOFILE, most);
    const Finished tried = try_restart(mount);
    if (tried.status == 0) break;
    ASSERT_THAT(tried.output, HasSubstr("the old daemon goes on serving"));
    ASSERT_LT(most, 100U) << tried.output;
  }
  EXPECT_TRUE(put_file(*clients[0], "file", noise(1, 3 * kMiB)));
}

}  // namespace
}  // namespace pmfuse
