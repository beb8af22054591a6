pmfuse(8)

# NAME

pmfuse - mount a soft-updates file system on persistent memory

# SYNOPSIS

*pmfuse* _POOL_ _MOUNTPOINT_ [*-fqs*] [*-o* _OPTION_[,_OPTION_...]]

# DESCRIPTION

*pmfuse* mounts _POOL_, which is a devdax device or a file, and returns once the
mount is usable. It prints one line that says what the pool is, how it is
flushed, and what a power cut would do to the data. Later messages go to syslog.

_POOL_ may also be *LABEL=*_NAME_ or *UUID=*_ID_. The search covers devdax devices,
the pools that are mounted or in /etc/fstab, and your own and root's files in
/dev/shm and on file systems on /dev/pmem\*, at the top or one directory down.
*pmfusectl doctor* lists what it finds. Exactly one pool must match.

If a killed daemon of the same pool and user has left its mount on _MOUNTPOINT_,
the new mount replaces it.

A pool that is entirely zero is formatted first, and a missing file is created
if *size* is given. Nothing else is ever overwritten, and a mount that is refused
leaves the pool as it was.

A call returns before its effect is durable. *fsync*(2), *fdatasync*(2), *msync*(2),
and changes under O_SYNC or O_DSYNC wait for it. Everything else starts to be
persisted when requests pause, and within *persist_interval* at the latest. Linux
does not pass *sync*(2) to a FUSE daemon, so that returns a moment early;
*pmfusectl sync* waits.

Unmount with *fusermount3 -u* or *umount*(8). The daemon then persists everything,
and releases the pool's lock last. Another mount of the pool is refused while
this one exists, and waits while it is finishing.

# OPTIONS

*-f*, *--foreground*
	Stay in front, and log to standard error.

*-o*, *--options* _OPTION_[,_OPTION_...]
	Mount options. May be repeated; the later of two options wins.

*-q*, *--quiet*
	Print only warnings and errors. The rest goes to syslog.

*-s*, *--sloppy*
	Ignore unknown mount options. A bad value of a known one is still an error.

*--in-fstab*
	Show the source as /./_POOL_, as for a mount that /etc/fstab lists; see
	*mount.pmfuse*(8), which gives this flag after *mount --fstab*.

*--record* _DIRECTORY_
	Write a trace of every store, flush and fence into _DIRECTORY_, and admit no
	direct clients. This is for *pmfusectl crashtest*: nothing is flushed, so use
	it only on a scratch pool.

*--newest-first*
	Persist unrelated changes in the reverse of the order in which they were made,
	as the crash contract allows. This too is for *pmfusectl crashtest*.

*--take-over* _FD_, *--trial*, *--failure* _TEXT_
	Go on from the handover in _FD_; only say whether that would work; say why the
	mount has been given back. A daemon gives these to the next at a
	*pmfusectl restart*.

*-h*, *--help*
	Print a summary and exit.

*-V*, *--version*
	Print the version and exit.

# MOUNT OPTIONS

*size*=_SIZE_
	Create _POOL_ with this size if it is missing or empty. Write it as 1G, 1g,
	1GiB, 1GB, 1.5G or in bytes; all units are powers of 1024.

*grow_limit*=_SIZE_
	The most that *pmfusectl grow* can give a pool file during this mount. The
	daemon reserves that much address space, rounded up to 16 MiB. The default
	is the largest of the file system under the pool, the machine's memory and
	eight times the pool, but adds at most 2 TiB or the pool's size.

*checksums*=on|off
	Whether a pool that this mount formats checks file data. The default is on. For
	any other pool, use *pmfusectl coffer set --checksums*.

*cache*=writethrough|none|writeback
	With _writethrough_, the default, the kernel caches what is read and every
	write goes straight to the pool. With _none_ there is no page cache, and
	shared mappings need Linux 6.6, from which on they cannot be direct ones.
	With _writeback_ the kernel holds writes
	until fsync, close or its own writeback, and reports errors only then.

*ro*, *rw*
	With *ro*, nothing is written to the pool, even to recover from a crash.

*remount*
	Change the mount at _MOUNTPOINT_ instead of making one. Only root may. *ro*,
	*sync*, *nosuid*, *nodev*, *noexec* and *nosymfollow* are cleared unless
	named, and the flags for access times stay unless one is named. No other
	option can change. Going read-only first makes everything durable, and fails
	while a file is open for writing, through the mount or in a direct client.
	Clients follow the new flags.

*sync*, *async*
	With *sync*, each operation is durable when it returns. *dirsync* means the
	same.

*relatime*, *noatime*, *strictatime*
	When reading updates the access time; see *mount*(8). The default is
	*relatime*. A read that the kernel serves from its cache updates nothing, so
	*strictatime* drops a file's cached pages at each open. After a remount to
	*strictatime*, listings still come from the cache.

*nodiratime*, *diratime*
	With *nodiratime*, listing a directory does not update its access time.

*allow_other*, *noallow_other*
	Whether other users may use the mount, each within the files' permissions.
	The default is yes for root and no for anyone else, who also needs
	_user_allow_other_ in /etc/fuse.conf.

*direct*, *nodirect*
	With *direct*, the default, a process that may write the pool can become a direct
	client, and use the files without the kernel; see *run* in *pmfusectl*(8). With
	*nodirect*, no client is admitted, no file is mapped directly, direct coffers serve
	as plain sync ones, and none can be created. *cache*=writeback admits no client either, and a pool that
	has a direct coffer mounts with it only under *nodirect*.

*commit*=_MODE_
	How an operation is kept from surviving a crash without those that it
	depends on. *ordered* puts a fence between them, and is the default on PM.
	*batched* logs the pointers of a whole round in one intent, and is the
	default for a file that is flushed with msync. Both keep the same contract.

*persist_interval*=_TIME_
	How long a change may wait for the persister, from 1ms to 3600s. A bare
	number is milliseconds. By default a change waits until requests pause, and
	at most 10ms, or 1s on a pool that is flushed with msync.

*persisters*=_N_
	Persister threads, from 1 to 16. The default is one for each NUMA node of the
	pool. They take those nodes in turn. Each runs on the CPUs of its node, or of
	the nearest that has any, and never on one that the daemon may not use.

*threads*=_N_
	Threads that serve requests, from 1 to 1024. The default is one for each CPU,
	but at least 4 and at most 16. Spare ones are added while all are waiting.

*busy_poll*=_MICROSECONDS_
	How long one thread polls for the next request before it sleeps, from 0 to
	10000. The default is 50.

*flush*=auto|cacheline|none|msync
	How stores are made durable. _auto_ chooses cache-line flushes on persistent
	memory and tmpfs, none with eADR, and msync on an ordinary file. A wrong
	choice lets a power cut corrupt the pool, and the line at mount says so.

*write_split*=auto|off|adaptive|256|512
	Whether to cut large writes into fenced pieces of that many bytes. _auto_ is
	_adaptive_ on Optane and _off_ elsewhere.

*separation*=on|off
	Whether metadata and hot, warm and cold data go to separate extents, so that
	what is removed together frees whole ones. The default is _on_.

*hot_ext*=_LIST_, *cold_ext*=_LIST_
	The extensions of files that are soon rewritten or removed, and of those that
	seldom change: without dots, in any case, separated by colons. Each replaces a
	built-in list, and may be empty.

*cleaner*=on|off
	Whether to move the data out of sparse extents while a coffer is idle. With
	_off_ that happens only when space runs short, or on *pmfusectl compact*.

*suid*, *nosuid*, *dev*, *nodev*, *exec*, *noexec*, *symfollow*, *nosymfollow*
	As in *mount*(8). Root's mounts default to *suid* and *dev*; those of other
	users are always *nosuid* and *nodev*, and need libfuse 3.17 for *nosymfollow*.

*auto_unmount*, *debug*, *context*, *fscontext*, *defcontext*, *rootcontext*
	Passed to libfuse; see *mount.fuse3*(8).

The options that only speak to *mount*(8), such as *noauto*, *nofail*, *user* and
*x-*_NAME_, are accepted and have no effect, as are *lazytime*,
*iversion* and *default_permissions*, which is always on. *allow_root* is refused.

# SIGNALS

SIGTERM and SIGINT make the daemon collect the kernel's dirty pages, unmount and
persist everything. A mount that is busy stays, and gives ENOTCONN until
*fusermount3 -u* removes it.

SIGHUP does the same with *-f*. A daemon in the background ignores it.

SIGKILL leaves a stale mount, which the next mount replaces. The pool is then as
after a power cut, and mounts at once.

# EXIT STATUS

*0*
	The mount is usable; with *-f*, it has ended and everything is durable.

*1*
	The mount was refused; with *-f*, it may also have lost data, as the last
	line of the log says.

*2*
	An argument or an option is wrong.

# EXAMPLES

Try it on emulated persistent memory:

	pmfuse /dev/shm/demo.pool ~/mnt -o size=1G

Mount a device with no page cache, as a DAX file system would:

	pmfuse /dev/dax0.0 /mnt -o cache=none

# SEE ALSO

*mkfs.pmfuse*(8), *fsck.pmfuse*(8), *pmfusectl*(8), *fusermount3*(1), *mount*(8)
