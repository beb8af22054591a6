/* Keeps short notes on persistent memory, with no system call on the way there.
 *
 *   cc notes.c $(pkg-config --cflags --libs pmfuse) -o notes
 *   ./notes PLACE NAME TEXT    saves a note
 *   ./notes PLACE              shows them all
 *
 * PLACE is a pool that is not mounted, or a directory of a mount. */

#define _DEFAULT_SOURCE

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pmfuse/pmfuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static long check(long result, const char* what) {
  if (result >= 0) return result;
  fprintf(stderr, "notes: %s: %s\n", what, pmfuse_last_error());
  exit(1);
}

/* A crash at any moment leaves the old note or the whole new one. That takes no fsync before the
 * rename: if the rename survives, so does every write before it. */
static void save(pmfuse_fs* fs, const char* name, const char* text) {
  char draft[64];
  char path[4096];
  snprintf(draft, sizeof draft, "notes/.draft-%ld", (long)getpid());
  snprintf(path, sizeof path, "notes/%s", name);

  const int file = (int)check(pmfuse_open(fs, draft, O_CREAT | O_TRUNC | O_WRONLY, 0644), draft);
  while (*text != '\0') text += check(pmfuse_write(fs, file, text, strlen(text)), draft);
  check(pmfuse_rename(fs, draft, path, 0), path);
  check(pmfuse_fsync(fs, file), path); /* From here on it is the new one. */
  check(pmfuse_close(fs, file), path);
}

static void show(pmfuse_fs* fs, const char* name) {
  char path[4096];
  char text[4096];
  snprintf(path, sizeof path, "notes/%s", name);

  const int file = (int)check(pmfuse_open(fs, path, O_RDONLY, 0), path);
  printf("%s: ", name);
  for (long size; (size = check(pmfuse_read(fs, file, text, sizeof text), path)) > 0;)
    fwrite(text, 1, (size_t)size, stdout);
  putchar('\n');
  check(pmfuse_close(fs, file), path);
}

static void show_all(pmfuse_fs* fs) {
  const int directory = (int)check(pmfuse_open(fs, "notes", O_RDONLY | O_DIRECTORY, 0), "notes");
  struct dirent entries[16];
  for (long count; (count = check(pmfuse_readdir(fs, directory, entries, 16), "notes")) > 0;) {
    for (long i = 0; i < count; ++i) {
      if (entries[i].d_name[0] != '.') show(fs, entries[i].d_name);
    }
  }
  check(pmfuse_close(fs, directory), "notes");
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 4) {
    fputs("usage: notes POOL|COFFER [NAME TEXT]\n", stderr);
    return 2;
  }
  struct stat place;
  const int is_coffer = stat(argv[1], &place) == 0 && S_ISDIR(place.st_mode);
  pmfuse_fs* fs = is_coffer ? pmfuse_attach(argv[1], 0) : pmfuse_open_pool(argv[1], 0);
  if (fs == NULL) check(-1, "cannot start");

  if (pmfuse_mkdir(fs, "notes", 0755) != 0 && errno != EEXIST) check(-1, "notes");
  if (argc == 4) {
    save(fs, argv[2], argv[3]);
  } else {
    show_all(fs);
  }
  check(pmfuse_release(fs), argv[1]);
  return 0;
}
