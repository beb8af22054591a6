/* Usage: consumer MOUNTPOINT VERSION. Syncs the mount and prints its counters. */

#include <errno.h>
#include <pmfuse/pmfuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                  \
  if (!(condition)) {                                                      \
    fprintf(stderr, "failed: %s (%s)\n", #condition, pmfuse_last_error()); \
    return 1;                                                              \
  }

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  EXPECT(strcmp(pmfuse_version(), argv[2]) == 0);
  EXPECT(strcmp(pmfuse_last_error(), "") == 0);

  EXPECT(pmfuse_mount_sync(NULL) == -1 && errno == EINVAL);
  EXPECT(pmfuse_mount_sync("/no/such/folder") == -1 && errno == ENOENT);
  EXPECT(pmfuse_mount_stats_json("/proc") == NULL && errno == ENOTTY);
  EXPECT(strstr(pmfuse_last_error(), "/proc is not a pmfuse mount") != NULL);

  EXPECT(pmfuse_mount_sync(argv[1]) == 0);
  char* stats = pmfuse_mount_stats_json(argv[1]);
  EXPECT(stats != NULL);
  puts(stats);
  free(stats);
  return 0;
}
