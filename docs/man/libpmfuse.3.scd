libpmfuse(3)

# NAME

libpmfuse - sync a pmfuse mount and read its counters from C

# SYNOPSIS

```
#include <pmfuse/pmfuse.h>

const char *pmfuse_version(void);
const char *pmfuse_last_error(void);
int pmfuse_mount_sync(const char *path);
char *pmfuse_mount_stats_json(const char *path);
```

Build with *pkg-config --cflags --libs pmfuse*, or in CMake with
*find_package(pmfuse)* and the target *pmfuse::pmfuse*.

# DESCRIPTION

_path_ is any directory of a mount. Every function is safe to call from any
thread.

*pmfuse_mount_sync*() makes everything written to the mount durable, which
*sync*(2) and *syncfs*(2) cannot do on FUSE. It returns 0 once it is.

*pmfuse_mount_stats_json*() returns the JSON object that *pmfusectl stats --json*
prints. Release it with *free*(3).

*pmfuse_version*() returns the version of the library.

# ERRORS

A call that fails returns -1 or NULL and sets _errno_. *pmfuse_last_error*() then
returns a sentence that names the cause; it is valid until the thread's next call
to the library.

*ENOTTY*
	_path_ is not a directory of a pmfuse mount.

*ENOTCONN*
	The mount's daemon has gone.

*EINVAL*
	_path_ is NULL.

The errors of *open*(2) may occur as well.

# SEE ALSO

*pmfuse*(8), *pmfusectl*(8)
