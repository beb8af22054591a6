// A tree with one of each thing that a change of coffer could lose, and ways to see that it has
// not.
#pragma once

#include <linux/fs.h>
#include <sys/xattr.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "coffers/fixture.h"

namespace pmfuse {

// Fills a directory that exists. It takes 1 MiB, and would take twice that if nothing were shared.
inline void make_sample_tree(const std::string& top) {
  const Finished made = run_shell(
      "mkdir -p a/b many; head -c 700000 /dev/urandom > big; cp big a/clone; head -c 5000 big > "
      "tail\n"
      "echo small > a/b/small; ln a/b/small link; ln -s big short; mkfifo fifo; : > empty\n"
      "ln -s $(printf %0300d 0) long; echo end | dd of=sparse bs=1M seek=3 status=none\n"
      "echo start > reserved; fallocate -n -l 100K reserved; seq -f many/%g 40 | xargs touch\n"
      "chmod 2750 .; chmod 4711 big; touch -d 2001-02-03 a/b/small a",
      top);
  if (made.status != 0) throw std::runtime_error(made.output);
  for (const auto& [name, bytes] : {std::pair("", 5), {"", 900}, {"/big", 9000}, {"/a", 100}}) {
    const std::string value = noise(bytes, bytes);
    must(setxattr((top + name).c_str(), fmt::format("user.{}", bytes).c_str(), value.data(),
                  value.size(), 0));
  }
  // u::rwx, u:7:r-x, g::r-x, m::r-x, o::---
  const std::uint32_t acl[] = {2, 0x70001, ~0U, 0x50002, 7, 0x50004, ~0U, 0x50010, ~0U, 0x20, ~0U};
  must(setxattr((top + "/a").c_str(), "system.posix_acl_default", acl, sizeof acl, 0));
  must(setxattr((top + "/tail").c_str(), "system.posix_acl_access", acl, sizeof acl, 0));
  if (geteuid() == 0) must(lchown((top + "/short").c_str(), 7, 8));
  const int flags = FS_NODUMP_FL | (geteuid() == 0 ? FS_IMMUTABLE_FL : 0);
  must(ioctl(open_file(top + "/empty", O_RDONLY).get(), FS_IOC_SETFLAGS, &flags));
}

// All that programs can learn of a file but its number. The mount must be noatime.
inline std::string portrait_of(const std::string& path) {
  struct statx status {};
  must(statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_ALL, &status));
  std::string text =
      fmt::format("{:o} {}:{} {} links {} bytes {} blocks", status.stx_mode, status.stx_uid,
                  status.stx_gid, status.stx_nlink, status.stx_size, status.stx_blocks);
  for (const auto& time : {status.stx_atime, status.stx_mtime, status.stx_ctime, status.stx_btime})
    text += fmt::format(" {}.{}", time.tv_sec, time.tv_nsec);

  std::string names(4096, '\0');
  names.resize(must(llistxattr(path.c_str(), names.data(), names.size())));
  std::map<std::string, std::size_t> xattrs;
  for (const char* name = names.c_str(); *name != '\0'; name += std::strlen(name) + 1) {
    std::string value(16384, '\0');
    value.resize(must(lgetxattr(path.c_str(), name, value.data(), value.size())));
    xattrs[name] = std::hash<std::string>()(value);
  }
  for (const auto& [name, hash] : xattrs) text += fmt::format(" {}={:x}", name, hash);

  if (S_ISLNK(status.stx_mode)) text += " to " + std::filesystem::read_symlink(path).string();
  if (!S_ISREG(status.stx_mode) || (status.stx_size == 0 && !path.ends_with("empty"))) return text;
  const Descriptor file = open_file(path, O_RDONLY);
  int flags = 0;
  must(ioctl(file.get(), FS_IOC_GETFLAGS, &flags));
  return text + fmt::format(" flags {:x} data from {}: {:x}", flags,
                            lseek(file.get(), 0, SEEK_DATA),
                            std::hash<std::string>()(read_file(path)));
}

// By path, the top included. Names of one file show the first of them.
inline std::map<std::string, std::string> portraits_below(const std::string& top) {
  std::map<std::string, std::string> portraits = {{"", ""}};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(top))
    portraits[entry.path().string().substr(top.size())];
  std::map<ino_t, std::string> first_names;
  for (auto& [path, text] : portraits) {
    struct stat status {};
    must(lstat((top + path).c_str(), &status));
    text =
        first_names.try_emplace(status.st_ino, path).first->second + ": " + portrait_of(top + path);
  }
  return portraits;
}

// Has `words` carried out again and again, each time on a new directory of the mount that `prepare`
// makes, and kills the daemon or the caller at a random point. PMFUSE_KILL_ROUNDS says how often.
inline void kill_at_random_points(const std::string& prepare, ControlWords words) {
  const char* const wanted = std::getenv("PMFUSE_KILL_ROUNDS");
  std::mt19937 random(std::random_device{}());
  MountedPool mount("noatime");
  std::chrono::steady_clock::duration whole{};
  for (int round = 0; round <= (wanted != nullptr ? std::atoi(wanted) : 4); ++round) {
    ASSERT_THAT(mount.shell(prepare + " d"), Succeeds());
    make_sample_tree(mount / "d");
    const auto before = portraits_below(mount.path());
    const bool was_coffer = listed(mount, "/d", "id") != "unlisted";
    ASSERT_TRUE(ask_daemon(mount.path(), {kSyncCommand}));

    // The first round is left alone, and tells how long the others will take.
    const auto start = std::chrono::steady_clock::now();
    Child caller([&] { return ask_daemon(mount.path(), words) ? 0 : 1; });
    if (round != 0) std::this_thread::sleep_for(whole * (random() % 100) / 100);
    const bool kills_daemon = round % 4 != 0;
    if (kills_daemon) mount.kill(SIGKILL);
    if (round != 0 && !kills_daemon) caller.signal(SIGKILL);
    const bool has_returned = caller.wait().status == 0;
    if (round == 0) whole = std::chrono::steady_clock::now() - start;
    if (kills_daemon) {
      ASSERT_THAT(mount.fsck(), Succeeds());
      mount.mount();
    }

    ASSERT_EQ(portraits_below(mount.path()), before);
    const bool is_coffer = listed(mount, "/d", "id") != "unlisted";
    ASSERT_TRUE(is_coffer != was_coffer || (!has_returned && round != 0));
    const int no_flags = 0;
    must(ioctl(open_file(mount / "d/empty", O_RDONLY).get(), FS_IOC_SETFLAGS, &no_flags));
    ASSERT_THAT(mount.shell(is_coffer ? "pmfusectl coffer delete --force d" : "rm -r d"),
                Succeeds());
  }
  expect_sound(mount);
}

}  // namespace pmfuse
