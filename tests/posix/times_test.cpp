// The range of timestamps, and which calls move them.

#include "posix/subject.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(Times);

using Stamp = std::pair<time_t, long>;
Stamp stamp(timespec time) { return {time.tv_sec, time.tv_nsec}; }

void set_times(const std::string& path, timespec access, timespec modify) {
  const timespec times[] = {access, modify};
  must(utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW));
}

TEST_P(Times, HaveNanosecondsFrom1901To2446) {
  constexpr time_t kFirst = -(1LL << 31);
  constexpr time_t kLast = kFirst + (1LL << 34) - 1;
  const std::pair<timespec, timespec> cases[] = {
      {{-1, 999'999'999}, {-1, 999'999'999}}, {{kFirst + 1, 1}, {kFirst + 1, 1}},
      {{1LL << 31, 123}, {1LL << 31, 123}},   {{kLast - 1, 5}, {kLast - 1, 5}},
      {{kFirst - 9, 5}, {kFirst, 0}},         {{kLast + 9, 5}, {kLast, 0}}};
  const auto name = [&](const auto& row) { return std::to_string(&row - cases); };
  for (const auto& row : cases) {
    write_file(name(row), "text");
    set_times(name(row), row.first, {0, UTIME_OMIT});
    set_times(name(row), {0, UTIME_OMIT}, row.first);
  }
  remount();
  for (const auto& row : cases) {
    EXPECT_EQ(stamp(stat_of(name(row)).st_atim), stamp(row.second));
    EXPECT_EQ(stamp(stat_of(name(row)).st_mtim), stamp(row.second));
  }
}

TEST_P(Times, EachCallMovesTheRightOnes) {
  const struct {
    std::string name;
    std::function<long(const char*)> call;
    bool modifies;
  } calls[] = {
      {"write", [](auto path) { return pwrite(create(path).get(), "x", 1, 0); }, true},
      {"truncate", [](auto path) { return truncate(path, 1); }, true},
      {"same size", [](auto path) { return ftruncate(create(path).get(), 4); }, true},
      {"O_TRUNC", [](auto path) { return open_file(path, O_WRONLY | O_TRUNC).get(); }, true},
      {"fallocate", [](auto path) { return fallocate(create(path).get(), 0, 0, 9000); }, true},
      {"punch",
       [](auto path) {
         return fallocate(create(path).get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1);
       },
       true},
      {"copy",
       [](auto path) {
         return copy_file_range(create("chmod").get(), nullptr, create(path).get(), nullptr, 1, 0);
       },
       true},
      {"chmod", [](auto path) { return chmod(path, 0600); }, false},
      {"chown", [](auto path) { return chown(path, -1, -1); }, false},
      {"link", [](auto path) { return link(path, "second"); }, false},
      {"rename", [](auto path) { return rename(path, "away") + rename("away", path); }, false},
      {"setxattr", [](auto path) { return set_xattr(path, "user.a", ""); }, false},
      {"setfacl", [](auto) { return -shell("setfacl -m u:5:r setfacl").status; }, false},
  };
  std::map<std::string, Stamp> changed;
  for (const auto& row : calls) {
    write_file(row.name, "text");
    set_times(row.name, {1, 0}, {1, 0});
    changed[row.name] = stamp(stat_of(row.name).st_ctim);
  }
  tick();
  for (const auto& row : calls) must(row.call(row.name.c_str()));
  for (int round = 0; round < 2; ++round, remount()) {
    for (const auto& row : calls) {
      const struct stat after = stat_of(row.name);
      EXPECT_GT(stamp(after.st_ctim), changed[row.name]) << row.name << " " << round;
      EXPECT_EQ(after.st_mtime != 1, row.modifies) << row.name << " " << round;
    }
  }
}

// As tar, rsync and cp -p do it, with the data perhaps still in the kernel.
TEST_P(Times, ATimeSetAfterAWriteStays) {
  {
    const Descriptor file = create("file");
    put(file, 0, noise(1, 3 * kPage));
    set_times("file", {5, 6}, {7, 8});
  }
  EXPECT_EQ(stamp(stat_of("file").st_mtim), Stamp(7, 8));
  remount();
  EXPECT_EQ(stamp(stat_of("file").st_mtim), Stamp(7, 8));
}

TEST_P(Times, AccessTimesFollowTheMountOption) {
  const time_t now = time(nullptr);
  const struct {
    std::string option;
    time_t before;
    bool moves;
  } cases[] = {{"", now - 100, true},
               {"", now + 100, false},
               {"noatime", now - 100, false},
               {"strictatime", now + 100, true}};
  ASSERT_THAT(shell("echo text > file; mkdir directory; ln -s file symlink"), Succeeds());
  for (const auto& row : cases) {
    for (const char* path : {"file", "directory", "symlink"})
      set_times(path, {row.before, 0}, {1, 0});
    remount(row.option);
    read_file("symlink");
    entries_of("directory");
    for (const char* path : {"file", "directory", "symlink"}) {
      EXPECT_EQ(stat_of(path).st_atime != row.before, row.moves) << path << " " << row.option;
    }
  }
}

}  // namespace
}  // namespace pmfuse
