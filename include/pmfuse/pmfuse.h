/* The C library of pmfuse. Build with `pkg-config --cflags --libs pmfuse`, or in CMake with
 * find_package(pmfuse) and the target pmfuse::pmfuse.
 *
 * Every function is safe to call from any thread. One that fails returns -1 or NULL, sets errno,
 * and leaves a sentence for pmfuse_last_error(). */
#ifndef PMFUSE_PMFUSE_H
#define PMFUSE_PMFUSE_H

#define PMFUSE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library, such as "0.1.0". */
PMFUSE_API const char* pmfuse_version(void);

/* Why this thread's last failed call failed, or "". Valid until its next call to the library. */
PMFUSE_API const char* pmfuse_last_error(void);

/* In these calls `path` is any directory of a mount. errno is ENOTTY if it is not one, and
 * ENOTCONN if the mount's daemon has gone. */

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
