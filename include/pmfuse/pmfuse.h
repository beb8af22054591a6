/* The C library of pmfuse: file calls that run in the calling process, on a pool's own memory. See
 * libpmfuse(3). Build with `pkg-config --cflags --libs pmfuse`, or in CMake with
 * find_package(pmfuse) and the target pmfuse::pmfuse.
 *
 * Every function is safe to call from any thread, but not from a signal handler. One that fails
 * returns -1 or NULL, sets errno, and leaves a sentence for pmfuse_last_error(). */
#ifndef PMFUSE_PMFUSE_H
#define PMFUSE_PMFUSE_H

#include <stddef.h>
#include <sys/types.h>

#define PMFUSE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct dirent;
struct stat;
struct statvfs;
struct timespec;

/* The version of the library, such as "0.1.0". */
PMFUSE_API const char* pmfuse_version(void);

/* Why this thread's last failed call failed, or "". Valid until its next call to the library. */
PMFUSE_API const char* pmfuse_last_error(void);

/* ---- File systems ---- */

/* A whole pool, or a directory of a mount. In a child of fork its calls fail with ENOTCONN. */
typedef struct pmfuse_fs pmfuse_fs; /* NOLINT(readability-identifier-naming) */

#define PMFUSE_READ_ONLY 0x1U /* Changes fail with EROFS. */
#define PMFUSE_SYNC 0x2U      /* Each call is durable when it returns. Attaching implies this. */
#define PMFUSE_PREFAULT 0x4U  /* Fault a pool in before returning, instead of in the background. */
#define PMFUSE_NO_PIVOTS 0x8U /* Walk every path from the root, without Staged Lookup. */
#define PMFUSE_NO_CHECKSUMS 0x10U /* If the pool is blank, format it without data checksums. */

/* Opens a pool that is not mounted, and keeps others out. Threads of this process persist the
 * changes, with the guarantees of a mount. errno is EBUSY if the pool is in use. */
PMFUSE_API pmfuse_fs* pmfuse_open_pool(const char* pool, unsigned flags);

/* Attaches to `coffer`, which is any directory of a mount, and becomes the root of the result. On a
 * pool that needs msync it must lie in a direct coffer. Other processes and the mount see each
 * change at once. A change to what the kernel has cached goes through the mount, as do all calls if
 * there is no room for another client. errno is EACCES unless the caller may write to the pool.
 * Once the daemon has gone, or a repair has removed a file in use, calls fail with ENOTCONN. */
PMFUSE_API pmfuse_fs* pmfuse_attach(const char* coffer, unsigned flags);

/* Closes its files, makes everything durable, and frees `fs`, even if it fails. No other call on
 * `fs` may overlap or follow it. */
PMFUSE_API int pmfuse_release(pmfuse_fs* fs);

/* Makes everything durable. */
PMFUSE_API int pmfuse_sync(pmfuse_fs* fs);

/* 1 if a protection key keeps the program's stray writes from the pool, and 0 if not. Unless
 * `why_not` is NULL it gets the reason, or "", which lasts as long as `fs`. */
PMFUSE_API int pmfuse_is_protected(pmfuse_fs* fs, const char** why_not);

/* Permissions are checked against a copy of each thread's ids, groups, capabilities and umask.
 * Call this after changing any of them. */
PMFUSE_API void pmfuse_refresh_credentials(void);

/* ---- Calls by path ----
 *
 * Each is the Linux call of the same name. Paths start at the root of `fs`, with or without a
 * leading slash. In a pool, ".." and absolute symlinks stay within it, as after chroot(2). On a
 * mount they mean what they do to the kernel, and a path that ends outside the root gives EXDEV.
 * `at_flags` is 0 or AT_SYMLINK_NOFOLLOW. */

/* Returns a number that means something only to `fs`. It opens files and directories. */
PMFUSE_API int pmfuse_open(pmfuse_fs* fs, const char* path, int flags, mode_t mode);
PMFUSE_API int pmfuse_mkdir(pmfuse_fs* fs, const char* path, mode_t mode);
PMFUSE_API int pmfuse_rmdir(pmfuse_fs* fs, const char* path);
PMFUSE_API int pmfuse_unlink(pmfuse_fs* fs, const char* path);
/* `flags` are those of renameat2(2). */
PMFUSE_API int pmfuse_rename(pmfuse_fs* fs, const char* from, const char* to, unsigned flags);
PMFUSE_API int pmfuse_link(pmfuse_fs* fs, const char* from, const char* to);
PMFUSE_API int pmfuse_symlink(pmfuse_fs* fs, const char* target, const char* path);
PMFUSE_API ssize_t pmfuse_readlink(pmfuse_fs* fs, const char* path, char* buffer, size_t size);

PMFUSE_API int pmfuse_stat(pmfuse_fs* fs, const char* path, struct stat* status, int at_flags);
PMFUSE_API int pmfuse_statvfs(pmfuse_fs* fs, const char* path, struct statvfs* status);
PMFUSE_API int pmfuse_access(pmfuse_fs* fs, const char* path, int mode);
PMFUSE_API int pmfuse_chmod(pmfuse_fs* fs, const char* path, mode_t mode);
PMFUSE_API int pmfuse_chown(pmfuse_fs* fs, const char* path, uid_t uid, gid_t gid, int at_flags);
/* `times` is NULL, or the two of utimensat(2). */
PMFUSE_API int pmfuse_utimens(pmfuse_fs* fs, const char* path, const struct timespec* times,
                              int at_flags);

PMFUSE_API ssize_t pmfuse_getxattr(pmfuse_fs* fs, const char* path, const char* name, void* value,
                                   size_t size);
PMFUSE_API ssize_t pmfuse_listxattr(pmfuse_fs* fs, const char* path, char* names, size_t size);
PMFUSE_API int pmfuse_setxattr(pmfuse_fs* fs, const char* path, const char* name, const void* value,
                               size_t size, int flags);
PMFUSE_API int pmfuse_removexattr(pmfuse_fs* fs, const char* path, const char* name);

/* ---- Calls on what pmfuse_open() returned ---- */

PMFUSE_API int pmfuse_close(pmfuse_fs* fs, int file);
PMFUSE_API ssize_t pmfuse_read(pmfuse_fs* fs, int file, void* buffer, size_t size);
PMFUSE_API ssize_t pmfuse_write(pmfuse_fs* fs, int file, const void* data, size_t size);
PMFUSE_API ssize_t pmfuse_pread(pmfuse_fs* fs, int file, void* buffer, size_t size, off_t offset);
PMFUSE_API ssize_t pmfuse_pwrite(pmfuse_fs* fs, int file, const void* data, size_t size,
                                 off_t offset);
PMFUSE_API off_t pmfuse_lseek(pmfuse_fs* fs, int file, off_t offset, int whence);
PMFUSE_API int pmfuse_fstat(pmfuse_fs* fs, int file, struct stat* status);
PMFUSE_API int pmfuse_ftruncate(pmfuse_fs* fs, int file, off_t size);
PMFUSE_API int pmfuse_fallocate(pmfuse_fs* fs, int file, int mode, off_t offset, off_t size);
PMFUSE_API int pmfuse_fsync(pmfuse_fs* fs, int file);
/* Gives the file a name, as linkat(2) does with AT_EMPTY_PATH. It may be one from O_TMPFILE. */
PMFUSE_API int pmfuse_flink(pmfuse_fs* fs, int file, const char* path);
/* Fills up to `count` entries of a directory, "." and ".." included, and returns how many: 0 at the
 * end. To start again, seek to 0. */
PMFUSE_API ssize_t pmfuse_readdir(pmfuse_fs* fs, int file, struct dirent* entries, size_t count);

/* ---- Mappings ---- */

/* As mmap(2), and MAP_FAILED if it fails. A shared mapping is of the pool's own pages, so a flush
 * and a fence make a store durable. Where that cannot be had, MAP_SYNC gives EOPNOTSUPP, and
 * without it a mount's file is mapped through the kernel. A mapping outlives `file` and `fs`, and a
 * child of fork inherits it. Use the next two on it, and not munmap, msync, mremap or mprotect. */
PMFUSE_API void* pmfuse_mmap(pmfuse_fs* fs, void* address, size_t size, int protection, int flags,
                             int file, off_t offset);
PMFUSE_API int pmfuse_munmap(void* address, size_t size);
PMFUSE_API int pmfuse_msync(void* address, size_t size, int flags);

/* ---- Mounts ----
 *
 * Here `path` is any directory of a mount. errno is ENOTTY if it is not one, and ENOTCONN if the
 * mount's daemon has gone. */

/* Makes everything written to the mount durable, which sync(2) and syncfs(2) cannot do on FUSE.
 * Returns 0 once it is. */
PMFUSE_API int pmfuse_mount_sync(const char* path);

/* The mount's counters, as the JSON object that `pmfusectl stats --json` prints. Release it with
 * free(). */
PMFUSE_API char* pmfuse_mount_stats_json(const char* path);

#ifdef __cplusplus
}
#endif

#endif /* PMFUSE_PMFUSE_H */
