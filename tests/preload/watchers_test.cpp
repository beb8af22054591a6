// A directory's watcher hears of changes to a file that was opened before it came there.

#include <sys/inotify.h>
#include <sys/stat.h>

#include <cstdio>

#include "preload/fixture.h"

namespace pmfuse {
namespace {

int watch(const char* directory) {
  const int watcher = inotify_init1(IN_NONBLOCK);
  EXPECT_GE(inotify_add_watch(watcher, directory, IN_MODIFY | IN_ATTRIB), 0);
  return watcher;
}

// The name in the first event since the last call.
std::string changed_name(int watcher) {
  alignas(inotify_event) std::array<char, 4096> events{};
  if (read(watcher, events.data(), events.size()) <= 0) return "nothing";
  return &events[sizeof(inotify_event)];
}

int new_file_in_from() {
  EXPECT_EQ(mkdir("from", 0755) | mkdir("to", 0755), 0);
  return new_file("from/old", "one");
}

PRELOAD_TEST(AFileIsMovedIntoAWatchedDirectory) {
  const int fd = new_file_in_from();
  const int watcher = watch("to");
  ASSERT_EQ(rename("from/old", "to/new"), 0);
  put(fd, " two");
  EXPECT_EQ(changed_name(watcher), "new");
  EXPECT_EQ(content_of("to/new"), "one two");
}

PRELOAD_TEST(TheDirectoryToWhichAFileWasMovedIsWatchedLater) {
  const int fd = new_file_in_from();
  ASSERT_EQ(rename("from/old", "to/new"), 0);
  const int watcher = watch("to");
  put(fd, " two");
  EXPECT_EQ(changed_name(watcher), "new");
}

PRELOAD_TEST(AWatcherHearsOfAMovedFilesNewMode) {
  const int fd = new_file_in_from();
  ASSERT_EQ(rename("from/old", "to/new"), 0);
  const int watcher = watch("to");
  ASSERT_EQ(fchmod(fd, 0600), 0);
  EXPECT_EQ(changed_name(watcher), "new");
}

PRELOAD_TEST(AFileAndItsDirectoryAreRenamedAndThenWatched) {
  const int fd = new_file_in_from();
  ASSERT_EQ(rename("from/old", "from/new") | rename("from", "to/inner"), 0);
  const int watcher = watch("to/inner");
  put(fd, " two");
  EXPECT_EQ(changed_name(watcher), "new");
}

PRELOAD_TEST(AMovedFileStaysDirectWhereNobodyWatches) {
  const int fd = new_file_in_from();
  ASSERT_EQ(rename("from/old", "to/new"), 0);
  EXPECT_COUNT(preload::CallKind::kWrite, 1, put(fd, " two"));
  EXPECT_EQ(is_placeholder(fd), is_preloaded());
}

}  // namespace
}  // namespace pmfuse
