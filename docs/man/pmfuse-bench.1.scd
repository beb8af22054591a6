pmfuse-bench(1)

# NAME

pmfuse-bench - time file operations on pmfuse beside other file systems

# SYNOPSIS

*pmfuse-bench* [_options_] [_WORKLOAD_...]

# DESCRIPTION

*pmfuse-bench* runs workloads on several file systems, in turns, and prints the
median time per operation. With no arguments it times each basic call on the
engine in process, through a mount, and on the baselines that the build has.

It makes its own pool and mount under _/dev/shm_, and removes them when it ends
or is interrupted. Pools are faulted in before the clock starts. Times include
the final drain: the wait until everything is durable. Compare figures only
within one run, on a machine that is otherwise idle.

A _WORKLOAD_ is a name that *--list* shows, or a group: *calls* (the default),
*fxmark*, *filebench*, *coffers*, *paths*, *processes* or *granularity*.
The last is *fileserver-10m*, which has a hundredth of *--files*, of 10 MiB each.
The workload *recovery* times a mount after a crash.
The workload *ageing* writes ten times the pool's size while it is 90% full, and
then measures its speed and its space; compare *-o separation=off*.

Mapped files have a suite of their own, which is not installed. In the source
tree, *bench/run mmap* times a libpmemobj key-value store, small transactions,
stores with flush and fence, LMDB's durable commits, and touching every page of a
file. It compares *pmfusectl run* with the plain mount and tmpfs, and with *--vm*
also with ext4-DAX and XFS-DAX. It fails if a mapping under *pmfusectl run* was
not direct.

There too, *bench/run clone-cp snapshot checksums checksum-space* measures clones,
snapshots, and the cost of checksums.

# OPTIONS

*-l*, *--list*
	List the workloads, and the systems of this build.

*-s*, *--system* _NAME_,...
	Run these systems. *engine* is pmfuse's engine in process, and
	*engine-sync* is the same persisting inline, and *engine-ordered* has
	commit=ordered. *pmfuse* is the daemon, and *pmfuse-batched* has commit=batched.
	*tmpfs* is a directory in _/dev/shm_. *bare-copy* is libpmem2's copy
	alone. *pmemobj*, a file system on transactions, is there if the build
	found libpmemobj. *floor*, a FUSE server that does nothing, and
	*floor-copy*, which copies the data, are there in the build folder.
	*library* is *libpmfuse*(3) with a pool to itself, and *direct* is the
	same in a direct coffer. Either name with *-no-pivots* turns Staged
	Lookup off. To time the preload library, start *pmfuse-bench* with
	*pmfusectl run*, and give *--dir* a directory of a pmfuse mount.

*--dir* _NAME_=_PATH_
	Run in a new directory under _PATH_. May be repeated. With this option
	or *--system*, only the systems named are run.

*-o*, *--options* _OPTION_,...
	Mount options of *pmfuse*, for the engine, the daemon and the floor.

*-t*, *--threads* _N_,...
	Run with each of these thread counts. The default is 1.

*--files* _N_
	Files for all threads together. The default is 10000.

*--data* _SIZE_
	File data for all threads together. The default is 64M.

*--block* _SIZE_
	The size of an append, an overwrite or a read in the group *calls*. The
	default is 4K.

*--rounds* _N_
	Passes over the files or the data in one turn. The default is 3.

*--seconds* _SECONDS_
	The time limit of *append-fsync*, *neighbour*, *fxmark*, *filebench* and
	*granularity*. The default is 1.

*--repeats* _N_
	Turns for each system. The default is 3.

*--flush-delay* _NANOSECONDS_
	Spin this long for each cache line that *engine*, *engine-sync* or
	*pmemobj* flushes or streams.

*--pool-size* _SIZE_
	The size of the pool. The default is 1G; *fileserver* and *fileserver-10m*
	need 2G.

*--checksums* *on*|*off*
	Whether the pool that it makes checks file data. The default is *on*, as
	in *mkfs.pmfuse*(8).

*--scratch-pool* _PATH_
	Use this devdax device or file as the pool. *All that it holds is
	destroyed.*

*--latency*
	Time each call, at the cost of a clock read, and show the distribution.

*--details*
	Also show times without the drain, and the flushes, fences and bytes of
	the systems that run in process.

*--json*
	Print each measurement as one line of JSON instead of the tables.

*-h*, *--help*
	Print a summary of the options.

*-V*, *--version*
	Print the version.

# JSON

Each line has *system*, *workload*, *operation*, *threads*, *repeat*,
*operations*, *bytes*, *call_seconds* and *drain_seconds*. Systems in process add
*flushed_lines*, *streamed_bytes*, *fences* and *backlog_waits*. All are totals
for the turn. *--latency* adds *latency_ns*, a list of pairs: a share of the
calls, and the latency that they did not exceed. A line of *ageing* that times
nothing has 0 operations, and named shares in *figures*.

# EXIT STATUS

0 on success, 1 if a system failed, and 2 after a mistake in the arguments. The
other systems still run when one fails.

# EXAMPLES

Compare the engine with libpmemobj on slow media:

	pmfuse-bench filetest --flush-delay 800 --details

Compare a mount of real persistent memory with ext4-DAX:

	pmfuse-bench fxmark -t 1,4,16 --dir pmfuse=/mnt/pm --dir ext4=/mnt/ext4

# SEE ALSO

*pmfuse*(8), *pmfusectl*(8)
