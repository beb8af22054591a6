libpmfuse(3)

# NAME

libpmfuse - use the files of a pmfuse pool from C, without the kernel

# SYNOPSIS

```
#include <pmfuse/pmfuse.h>

pmfuse_fs *pmfuse_open_pool(const char *pool, unsigned flags);
pmfuse_fs *pmfuse_attach(const char *coffer, unsigned flags);
int pmfuse_release(pmfuse_fs *fs);
int pmfuse_sync(pmfuse_fs *fs);
int pmfuse_is_protected(pmfuse_fs *fs, const char **why_not);
void pmfuse_refresh_credentials(void);

int pmfuse_open(fs, path, int flags, mode_t mode);
int pmfuse_mkdir(fs, path, mode_t mode);
int pmfuse_rmdir(fs, path);
int pmfuse_unlink(fs, path);
int pmfuse_rename(fs, from, to, unsigned flags);
int pmfuse_link(fs, from, to);
int pmfuse_symlink(fs, target, path);
ssize_t pmfuse_readlink(fs, path, char *buffer, size_t size);
int pmfuse_stat(fs, path, struct stat *status, int at_flags);
int pmfuse_statvfs(fs, path, struct statvfs *status);
int pmfuse_access(fs, path, int mode);
int pmfuse_chmod(fs, path, mode_t mode);
int pmfuse_chown(fs, path, uid_t uid, gid_t gid, int at_flags);
int pmfuse_utimens(fs, path, const struct timespec *times, int at_flags);
ssize_t pmfuse_getxattr(fs, path, name, void *value, size_t size);
ssize_t pmfuse_listxattr(fs, path, char *names, size_t size);
int pmfuse_setxattr(fs, path, name, const void *value, size_t size, int flags);
int pmfuse_removexattr(fs, path, name);

int pmfuse_close(fs, int file);
ssize_t pmfuse_read(fs, int file, void *buffer, size_t size);
ssize_t pmfuse_write(fs, int file, const void *data, size_t size);
ssize_t pmfuse_pread(fs, int file, void *buffer, size_t size, off_t offset);
ssize_t pmfuse_pwrite(fs, int file, const void *data, size_t size, off_t offset);
off_t pmfuse_lseek(fs, int file, off_t offset, int whence);
int pmfuse_fstat(fs, int file, struct stat *status);
int pmfuse_ftruncate(fs, int file, off_t size);
int pmfuse_fallocate(fs, int file, int mode, off_t offset, off_t size);
int pmfuse_fsync(fs, int file);
int pmfuse_flink(fs, int file, path);
ssize_t pmfuse_readdir(fs, int file, struct dirent *entries, size_t count);

void *pmfuse_mmap(fs, void *address, size_t size, int protection, int flags,
                  int file, off_t offset);
int pmfuse_munmap(void *address, size_t size);
int pmfuse_msync(void *address, size_t size, int flags);

int pmfuse_mount_sync(const char *path);
char *pmfuse_mount_stats_json(const char *path);
const char *pmfuse_version(void);
const char *pmfuse_last_error(void);
```

_fs_ is a *pmfuse_fs \**, and the other arguments with no type are strings. Build
with *pkg-config --cflags --libs pmfuse*, or in CMake with *find_package(pmfuse)*
and the target *pmfuse::pmfuse*.

# DESCRIPTION

The file calls run in the calling process, on the pool's own memory. Every
function is safe to call from any thread, but not from a signal handler. None may
be cancelled with *pthread_cancel*(3).

## Opening and releasing

*pmfuse_open_pool*() opens a pool that is not mounted, and keeps others out of it.
Like the daemon, it formats a pool that is entirely zero, recovers after a crash,
and persists changes on threads of its own. Those run on the pool's NUMA nodes,
and only on CPUs that the calling thread may use.

*pmfuse_attach*() takes any directory of a mount as _coffer_, and makes it the root
of _fs_. The caller becomes a direct client of the coffer that holds the directory,
and must be allowed to write to the pool itself. Other processes and the mount see
each change at once, and each call is durable when it returns. On a pool that is
flushed with *msync*(2), the coffer must have been made with *--direct*.

A client does not change what the kernel may have cached. The library makes such a
call through the mount, until the daemon has made the kernel give the file up.
If the coffer has 61 clients already, the caller is a guest: all its calls go
through the mount, and are just as durable.

A client that stopped in the middle of a call would hold up other processes. So
*pmfuse_attach*() installs a handler for *SIGTSTP*, *SIGTTIN* and *SIGTTOU*, unless
they are ignored. It waits until no call is running, and then takes the action that
the program had set. Install your own handlers for them before attaching. As after
any handler, a sleep or a *poll*(2) may end with *EINTR*.

_flags_ is 0, or any of:

*PMFUSE_READ_ONLY*
	Changes fail with *EROFS*. Several processes can open a pool this way.

*PMFUSE_SYNC*
	Each call is durable when it returns.

*PMFUSE_PREFAULT*
	Fault a pool's pages in before returning, instead of in the background.

*PMFUSE_NO_PIVOTS*
	Walk every path from the root, without Staged Lookup.

*PMFUSE_NO_CHECKSUMS*
	If the pool is blank, format it without checksums of file data.

*pmfuse_sync*() makes everything durable, as does *exit*(3). *pmfuse_release*()
also closes the open files and frees _fs_, even if it fails. No other call on _fs_
may overlap or follow it.

In the child of a *fork*(2) every other call on _fs_ fails with *ENOTCONN*. The
child may attach again.

*pmfuse_is_protected*() returns 1 if a protection key keeps the program's stray
writes from the pool. If not it returns 0, and sets _why_not_, unless that is NULL,
to the reason.

## Files

Each call is the Linux call of the same name, with these differences.

Paths start at the root of _fs_, with or without a leading slash. In a pool, ".."
and absolute symlinks stay within it, as after *chroot*(2). After
*pmfuse_attach*() they mean what they do on the mount, and the path must end at or
below the root.

*pmfuse_open*() returns a number that means something only to _fs_. It need not be
the lowest that is free. Only regular files and directories can be opened.

_at_flags_ is 0 or *AT_SYMLINK_NOFOLLOW*. *pmfuse_rename*() takes the flags of
*renameat2*(2), and *pmfuse_utimens*() the times of *utimensat*(2).

*pmfuse_flink*() gives an open file a name, as *linkat*(2) does with *AT_EMPTY_PATH*.
That is how a file from *O_TMPFILE* is kept.

*pmfuse_readdir*() fills up to _count_ entries, "." and ".." included, and returns
how many: 0 at the end. Seek to 0 to start again, or to an entry's _d_off_ to go on
after it.

Permissions are checked as the kernel would, against a copy of the thread's ids,
groups, capabilities and umask. After changing any of these, call
*pmfuse_refresh_credentials*(). Opening a pool or attaching does so too.

## Mappings

*pmfuse_mmap*() takes the arguments of *mmap*(2), but for *MAP_ANONYMOUS*. A shared
mapping is direct: it has the pool's own pages, so a flush and a fence make a store
durable. The call takes all the space that the mapping needs, or fails with *ENOSPC*
or *EDQUOT*.

Where a direct mapping cannot be had, *MAP_SYNC* gives *EOPNOTSUPP*. Without that flag
a file of a mount is then mapped through the kernel, as it is for *MAP_PRIVATE*. After
*pmfuse_open_pool*() there is no mount, so those give *EOPNOTSUPP* too.

A mapping outlives _file_ and _fs_, and the child of a *fork*(2) inherits it. Until it
has gone, the pool cannot be mounted or opened anew. Use *pmfuse_msync*() and
*pmfuse_munmap*() on it, and never *msync*(2), *munmap*(2), *mremap*(2) or *mprotect*(2).

## Mounts

Here _path_ is any directory of a mount.

*pmfuse_mount_sync*() makes everything written to the mount durable, which
*sync*(2) and *syncfs*(2) cannot do on FUSE. It returns 0 once it is.

*pmfuse_mount_stats_json*() returns the JSON object that *pmfusectl stats --json*
prints. Release it with *free*(3).

*pmfuse_version*() returns the version of the library.

# ERRORS

A call that fails returns -1, NULL or *MAP_FAILED*, and sets _errno_.
*pmfuse_last_error*() then returns a sentence that names the cause; it is valid until the thread's next call
to the library. Besides the errors of the Linux calls:

*EAGAIN*
	The daemon cannot take a client now, or is checking the coffer.

*EBADF*
	_fs_ is NULL, or _file_ is not open.

*EBUSY*
	The pool is mounted, another process has it open, or a file of it is still
	mapped directly.

*EFAULT*
	A path or buffer of a file call is NULL. Other bad addresses are not caught.

*EINVAL*
	_flags_ has an unknown bit, the path of a pool, coffer or mount is NULL, or
	the mount takes no clients.

*EIO*
	The pool is damaged. A line on standard error says where; run *fsck.pmfuse*(8).

*ENODEV*
	The file to map is not a regular one, or it is mapped directly and this shared
	mapping cannot be.

*ENOTCONN*
	The mount's daemon has gone, a repair has removed a file that _fs_ was using, or
	this process is a fork's child.

*ENOTTY*
	The path is not a directory of a pmfuse mount.

*ENXIO*
	The file to open is a FIFO, a socket or a device.

*EOPNOTSUPP*
	The mount is idmapped, the pool needs *msync*(2) and the coffer is not direct, or
	the device's alignment is over 2 MiB. Use the mount. From *pmfuse_mmap*(): no
	direct mapping can be had.

*EXDEV*
	The path ends outside the root, or the two paths are in different coffers.

# FILES

_/usr/share/doc/pmfuse/direct-access.md_
	How it works, and whom it must trust.

_/usr/share/doc/pmfuse/mmap.md_
	Direct mappings, and their limits.

_/usr/share/doc/pmfuse/examples/notes.c_
	A whole program.

# SEE ALSO

*pmfuse*(8), *pmfusectl*(8)
