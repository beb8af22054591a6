// The calls that are served, in their many forms, and the paths that reach a coffer.

#include <dirent.h>
#include <dlfcn.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <utime.h>

#include <filesystem>
#include <set>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

using preload::CallKind;
using preload::FallbackReason;

struct stat stat_of(const std::string& path) {
  struct stat status {};
  EXPECT_EQ(lstat(path.c_str(), &status), 0) << path;
  return status;
}

// Uses the symbol version that old programs ask for, which the wrapper must replace too.
template <class... Arguments>
long call_by_name(const char* name, Arguments... arguments) {
  void* const function =
      is_preloaded() ? dlsym(RTLD_DEFAULT, name) : dlvsym(RTLD_DEFAULT, name, "GLIBC_2.2.5");
  return reinterpret_cast<int (*)(Arguments...)>(
      function != nullptr ? function : dlsym(RTLD_DEFAULT, name))(arguments...);
}

PRELOAD_TEST(EveryFormOfStatAgreesWithTheKernel) {
  const int fd = new_file("file", std::string(5000, 'x'));
  struct stat truth {};
  ASSERT_EQ(raw_syscall(SYS_newfstatat, AT_FDCWD, reinterpret_cast<long>("file"),
                        reinterpret_cast<long>(&truth)),
            0);
  const std::vector<std::function<long(struct stat*)>> forms{
      [](struct stat* out) { return stat("file", out); },
      [](struct stat* out) { return lstat(in_coffer("file").c_str(), out); },
      [&](struct stat* out) { return fstat(fd, out); },
      [&](struct stat* out) { return fstatat(fd, "", out, AT_EMPTY_PATH); },
      [](struct stat* out) { return fstatat(open(".", O_PATH), "file", out, AT_NO_AUTOMOUNT); },
      [](struct stat* out) { return call_by_name("__xstat64", 1, "file", out); },
      [&](struct stat* out) { return call_by_name("__fxstat", 1, fd, out); }};
  for (const auto& form : forms) {
    struct stat status {};
    EXPECT_COUNT(CallKind::kStat, 1, EXPECT_EQ(form(&status), 0));
    EXPECT_EQ(memcmp(&status, &truth, sizeof truth), 0);
  }
  struct statx extended {};
  EXPECT_COUNT(CallKind::kStat, 1,
               EXPECT_EQ(syscall(SYS_statx, AT_FDCWD, "file", 0, STATX_BASIC_STATS, &extended), 0));
  EXPECT_EQ(extended.stx_size, 5000);
  EXPECT_EQ(extended.stx_ino, truth.st_ino);

  struct statfs direct {};
  struct statfs by_kernel {};
  EXPECT_EQ(fstatfs(fd, &direct), 0);
  EXPECT_EQ(statfs(".", &by_kernel), 0);
  EXPECT_EQ(
      std::tie(direct.f_type, direct.f_bsize, direct.f_blocks, direct.f_namelen, direct.f_flags),
      std::tie(by_kernel.f_type, by_kernel.f_bsize, by_kernel.f_blocks, by_kernel.f_namelen,
               by_kernel.f_flags));
  EXPECT_EQ(is_placeholder(fd), is_preloaded());
}

PRELOAD_TEST(VectoredAndFortifiedIo) {
  const int fd = new_file("file");
  std::string first = "one ";
  std::string second = "two";
  const std::array pieces{iovec{first.data(), 4}, iovec{nullptr, 0}, iovec{second.data(), 3}};
  EXPECT_COUNT(CallKind::kWrite, 1, EXPECT_EQ(writev(fd, pieces.data(), 3), 7));
  EXPECT_EQ(pwritev2(fd, pieces.data(), 3, -1, 0), 7);
  EXPECT_EQ(pwritev(fd, pieces.data(), 1, 14), 4);
  EXPECT_COUNT(CallKind::kRead, 1, EXPECT_EQ(preadv(fd, pieces.data(), 3, 12), 6));
  EXPECT_EQ(first + second, "woone o");
  EXPECT_EQ(readv(fd, pieces.data(), 3), 4);

  const int again = static_cast<int>(call_by_name("__open64_2", "file", O_RDONLY));
  EXPECT_COUNT(CallKind::kRead, 1,
               EXPECT_EQ(call_by_name("__read_chk", again, first.data(), 3L, 4L), 3));
  EXPECT_EQ(call_by_name("__pread64_chk", again, second.data(), 3L, 4L, 3L), 3);
  EXPECT_EQ(first + second, "one two");
  EXPECT_REFUSED(write(again, "x", 1), EBADF);
  EXPECT_REFUSED(pread(again, first.data(), 1, -1), EINVAL);
  EXPECT_EQ(posix_fallocate(fd, 0, 8192), 0);
  EXPECT_EQ(posix_fallocate(again, 0, 8192), EBADF);
  EXPECT_EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
  EXPECT_EQ(isatty(fd), 0);
  EXPECT_EQ(errno, ENOTTY);
  EXPECT_EQ(fdatasync(fd), 0);
  EXPECT_EQ(errno, ENOTTY) << "a call that succeeds leaves errno alone";
  EXPECT_EQ(is_placeholder(fd), is_preloaded());
  EXPECT_REFUSED(call_by_name("write", fd, static_cast<void*>(nullptr), 1L), EFAULT);
}

PRELOAD_TEST(NamesAndAttributes) {
  const int fd = new_file("file");
  const auto names = [&] {
    EXPECT_EQ(mkdir("folder", 0777), 0);
    const int folder = open("folder", O_RDONLY | O_DIRECTORY);
    EXPECT_EQ(linkat(AT_FDCWD, "file", folder, "hard", 0), 0);
    EXPECT_EQ(symlinkat("hard", folder, "soft"), 0);
    EXPECT_EQ(mkfifoat(folder, "fifo", 0600), 0);
    EXPECT_EQ(renameat(folder, "fifo", folder, "pipe"), 0);
    EXPECT_REFUSED(renameat2(folder, "pipe", AT_FDCWD, in_coffer("file").c_str(), RENAME_NOREPLACE),
                   EEXIST);
    EXPECT_REFUSED(remove("folder"), ENOTEMPTY);
  };
  EXPECT_COUNT(CallKind::kName, 7, names());
  EXPECT_EQ(stat_of("folder").st_mode, S_IFDIR | 0755);
  EXPECT_EQ(std::filesystem::read_symlink("folder/soft"), "hard");
  EXPECT_COUNT(FallbackReason::kSpecialFile, 1, EXPECT_GE(open("folder/pipe", O_RDWR), 0));

  const utimbuf seconds{1, 2};
  EXPECT_EQ(utime("folder/soft", &seconds), 0);
  EXPECT_EQ(stat_of("file").st_mtime, 2);
  const std::array micro{timeval{3, 4}, timeval{5, 6}};
  EXPECT_EQ(futimes(fd, micro.data()), 0);
  EXPECT_EQ(stat_of("file").st_mtim.tv_nsec, 6000);
  EXPECT_REFUSED(fchmod(open("file", O_PATH), 0600), EBADF);

  std::array<char, 16> value{};
  EXPECT_COUNT(CallKind::kAttribute, 1, EXPECT_EQ(fsetxattr(fd, "user.a", "value", 5, 0), 0));
  EXPECT_EQ(getxattr("folder/soft", "user.a", nullptr, 0), 5);
  EXPECT_REFUSED(getxattr("file", "user.a", value.data(), 2), ERANGE);
  EXPECT_EQ(listxattr("file", value.data(), value.size()), 7);
  EXPECT_EQ(removexattr("file", "user.a"), 0);

  std::string pattern = "folder/XXXXXX.txt";
  EXPECT_EQ(is_placeholder(mkstemps(pattern.data(), 4)), is_preloaded());
  EXPECT_EQ(stat_of(pattern).st_mode, S_IFREG | 0600);
}

PRELOAD_TEST(PathsInAndOutOfTheCoffer) {
  close(new_file("file", "text"));
  const std::filesystem::path root = std::filesystem::current_path();
  const std::string mount = root.parent_path();
  const std::string name = root.filename();
  ASSERT_EQ(symlink((root / "file").c_str(), "absolute"), 0);
  EXPECT_COUNT(FallbackReason::kLeavesCoffer, 1, EXPECT_EQ(access("absolute", R_OK), 0));
  EXPECT_COUNT(FallbackReason::kLeavesCoffer, 1,
               EXPECT_EQ(access(("../" + name + "/file").c_str(), R_OK), 0));
  EXPECT_REFUSED(rename("file", "../file"), EXDEV);
  EXPECT_REFUSED(rmdir(root.c_str()), EBUSY);
  EXPECT_REFUSED(open("", O_RDONLY), ENOENT);
  EXPECT_REFUSED(open("file/", O_RDONLY), ENOTDIR);

  ASSERT_EQ(mkdir((root.string() + "-sibling").c_str(), 0755), 0);
  ASSERT_EQ(chdir(mount.c_str()), 0);
  EXPECT_EQ(access((name + "-sibling").c_str(), F_OK), 0);
  for (const std::string& path :
       {name + "/file", "./" + name + "//file", "/" + mount + "/./" + name + "/file"}) {
    EXPECT_COUNT(CallKind::kRead, 1, EXPECT_EQ(content_of(path), "text"));
  }
  ASSERT_EQ(chdir("/"), 0);
  EXPECT_COUNT(CallKind::kRead, 1, EXPECT_EQ(content_of((root / "file").relative_path()), "text"));
  EXPECT_EQ(content_of("file"), strerror(ENOENT));

  const std::string moved = root.string() + "-moved";
  ASSERT_EQ(rename(root.c_str(), moved.c_str()), 0);
  EXPECT_EQ(content_of(root / "file"), strerror(ENOENT));
  EXPECT_COUNT(CallKind::kRead, 1, EXPECT_EQ(content_of(moved + "/file"), "text"));
}

PRELOAD_TEST(TheWorkingDirectoryIsAnInodeNotAName) {
  ASSERT_EQ(mkdir("old", 0755), 0);
  ASSERT_EQ(fchdir(open("old", O_RDONLY)), 0);
  close(new_file("before", "1"));
  ASSERT_EQ(rename(in_coffer("old").c_str(), in_coffer("new").c_str()), 0);
  ASSERT_EQ(mkdir(in_coffer("old").c_str(), 0755), 0);
  close(new_file("after", "2"));
  EXPECT_EQ(std::filesystem::current_path(), in_coffer("new"));
  EXPECT_EQ(content_of(in_coffer("new/after")), "2");
  EXPECT_EQ(system("test -e before"), 0);
}

PRELOAD_TEST(ARemovedWorkingDirectoryHasNoName) {
  const int parent = open(".", O_RDONLY);
  for (const bool is_by_descriptor : {false, true}) {
    ASSERT_EQ(mkdir(in_coffer("gone").c_str(), 0755), 0);
    ASSERT_EQ(chdir(in_coffer("gone").c_str()), 0);
    ASSERT_EQ(is_by_descriptor ? unlinkat(parent, "gone", AT_REMOVEDIR)
                               : rmdir(in_coffer("gone").c_str()),
              0);
    std::array<char, 4096> name{};
    EXPECT_EQ(getcwd(name.data(), name.size()), nullptr);
  }
}

PRELOAD_TEST(DirectoryStreams) {
  std::set<std::string> names{".", ".."};
  for (int i = 0; i < 300; ++i) {
    const std::string name = std::string(i % 200, 'n') + std::to_string(i);
    ASSERT_EQ(mknod(name.c_str(), S_IFREG | 0644, 0), 0);
    names.insert(name);
  }
  DIR* const stream = opendir(".");
  EXPECT_EQ(is_placeholder(dirfd(stream)), is_preloaded());
  std::set<std::string> seen;
  long middle = 0;
  std::string after_middle;
  while (const dirent* const entry = readdir(stream)) {
    EXPECT_TRUE(seen.insert(entry->d_name).second);
    EXPECT_EQ(entry->d_type, entry->d_name[0] == '.' ? DT_DIR : DT_REG);
    if (seen.size() == 100) middle = telldir(stream);
    if (seen.size() == 101) after_middle = entry->d_name;
    if (seen.size() == 150) in_child([] { return 0; });  // The rest comes from the mount.
  }
  EXPECT_EQ(seen, names);
  seekdir(stream, middle);
  EXPECT_EQ(readdir(stream)->d_name, after_middle);
  EXPECT_EQ(closedir(stream), 0);
  EXPECT_EQ(fdopendir(open("0", O_RDONLY)), nullptr);
  EXPECT_EQ(errno, ENOTDIR);

  dirent** list = nullptr;
  const int listed = scandirat(open(".", O_RDONLY), ".", &list, nullptr, nullptr);
  EXPECT_EQ(listed, 302);
  for (int i = 0; i < listed; ++i) free(list[i]);
  free(list);
  glob_t matches{};
  EXPECT_EQ(glob("n*", 0, nullptr, &matches), 0);
  EXPECT_EQ(matches.gl_pathc, 298);
  globfree(&matches);
}

PRELOAD_TEST(AWalkThatChangesDirectoryInsideLibc) {
  ASSERT_EQ(mkdir("below", 0755), 0);
  close(new_file("file", "above"));
  close(new_file("below/file", "below"));
  const auto visit = [](const char* path, const struct stat*, int type, FTW* place) {
    return type == FTW_F && content_of(path + place->base) == "below" ? 7 : 0;
  };
  EXPECT_EQ(nftw("below", visit, 8, FTW_CHDIR), 7);
  close(new_file("direct again"));
}

}  // namespace
}  // namespace pmfuse
