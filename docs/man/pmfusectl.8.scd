pmfusectl(8)

# NAME

pmfusectl - look at and control pmfuse pools and mounts

# SYNOPSIS

*pmfusectl doctor* [_POOL_]

*pmfusectl health* [*--json*] [*--full* _PERCENT_] [*--timeout* _SECONDS_] _MOUNTPOINT_

*pmfusectl stats* [*--json*|*--prometheus*] _MOUNTPOINT_

*pmfusectl sync* _MOUNTPOINT_

*pmfusectl compact* [*--json*] _PATH_

*pmfusectl grow* [*--size* _SIZE_] [*--json*] _POOL_

*pmfusectl restart* [*-o* _OPTIONS_] [*--json*] _MOUNTPOINT_

*pmfusectl scrub* [*--background*|*--status*|*--stop*] [*--json*] _MOUNTPOINT_

*pmfusectl coffer create* [*--quota* _SIZE_] [*--mode* async|sync] [*--checksums* on|off] [*--direct*] [*--json*] _PATH_

*pmfusectl coffer adopt* [*--quota* _SIZE_] [*--mode* async|sync] [*--checksums* on|off] [*--direct*] [*--json*] _DIR_

*pmfusectl coffer list* [*--json*] [_MOUNTPOINT_]

*pmfusectl coffer set* [*--quota* _SIZE_] [*--mode* async|sync] [*--checksums* on|off] [*--json*] _PATH_

*pmfusectl coffer check* [*--repair*] [*--alone*] [*--json*] _PATH_

*pmfusectl coffer delete* [*--force*] [*--json*] _PATH_

*pmfusectl coffer dissolve* [*--json*] _PATH_

*pmfusectl snapshot* [*--json*] _DIR_ _TO_

*pmfusectl snapshot list* [*--json*] [_DIR_]

*pmfusectl snapshot delete* [*--json*] _SNAPSHOT_...

*pmfusectl clone* [*--json*] _FROM_ _TO_

*pmfusectl inspect* [*--json*] [*--limit* _N_] _POOL_ [_PATH_]

*pmfusectl run* [*--stats*] [*--eager*] [*--dax*] *--* _COMMAND_...

*pmfusectl crashcheck* [_OPTION_...]

*pmfusectl crashtest* [_OPTION_...] [*--setup* _CMD_] *--check* _CMD_ *--* _PROGRAM_...

*pmfusectl crashtest* [_OPTION_...] *--replay* _DIRECTORY_ *--check* _CMD_

*pmfusectl explain* [*--html* _FILE_] [*--json*] [*--commit* _MODE_] [*--drop* _SITE_] _SCRIPT_

# DESCRIPTION

*pmfusectl* holds the commands that go with *pmfuse*(8). Where one takes a _MOUNTPOINT_, any
directory of the mount will do.

*-h*, *--help*
	List the commands, or after a command, its options.

*-V*, *--version*
	Print the version.

# DOCTOR

*pmfusectl doctor* shows what the machine has: its persistent memory, with each device's mode,
size, alignment and NUMA node and whether it is volatile; the CPU's flush instruction; eADR; FUSE;
and whether you may use them. It then prints what to run next, such as a *memmap=* value that fits
the usable RAM, an *ndctl*(1) command or a udev rule. It changes nothing, and warns where a command
that it suggests would erase data.

It lists the pools that it finds, with their labels and UUIDs. Any of them can be given as a _POOL_
in the form *LABEL=*_NAME_ or *UUID=*_ID_; *pmfuse*(8) says where the search goes.

Given a _POOL_, it also says what that file or device holds, how it would be flushed, and what a
power cut would do to it. It says if a file gets no list of bad blocks, as on a partition, or is
sparse and has no room to grow. A mounted pool may also be named by its mount point.

Each finding is marked _ok_, _note_ or _PROBLEM_. A problem is something that would stop a mount.

# HEALTH

*pmfusectl health* prints one line for each problem of a mount, and nothing if there is none. A line
starts with its kind: _stopped_ or _broken_ for a damaged coffer, _media_, _checksum_, _writeback_, _space_ or
_quota_ for one that is nearly full, _backlog_ for changes that are 3 seconds late in becoming
durable, and _hung_ or _dead_ for the daemon.

*health*, *stats* and *coffer list* answer while a coffer is being checked or changed, with what was
true of it just before.

*--full* _PERCENT_
	Call the pool or a quota nearly full from _PERCENT_ on. The default is 90.

*--timeout* _SECONDS_
	Call the daemon hung if an answer takes this long. The default is 5.

*--json*
	Print one JSON object, with _healthy_ and a list of _problems_.

# STATS

*pmfusectl stats* shows a mount's space, errors, backlog, flushes, fences, operations and FUSE
requests. Counts start at the mount, and most again at a restart. The space is that of the directory's coffer. A histogram shows how full
the extents are, in that coffer and those inside it.

*--json*
	Print one JSON object.

*--prometheus*
	Print Prometheus's text format, with a series for each coffer where that applies.

# SYNC

*pmfusectl sync* returns once all that was written to a mount is durable, the kernel's dirty pages
included. *sync*(1) cannot promise that, since it never reaches a FUSE daemon.

# COMPACT

*pmfusectl compact* moves the data out of sparse extents and gives those back to the pool, in the
coffer that holds the directory _PATH_ and in all coffers inside that one. The files stay in use, and
the command may be interrupted. It skips a coffer that is damaged or has direct clients attached,
and then exits with 1.

*--json*
	Print one JSON object.

# GROW

*pmfusectl grow* lets a pool take the space that its file or device now has. _POOL_ is a directory of
a mount, or the pool's path, *LABEL=*_NAME_ or *UUID=*_ID_, mounted or not. Programs keep running, and
a crash leaves the old size or the new. On a mount it is for root and for the user who mounted the pool.

A smaller size, too little room under the file, and a size beyond the mount's *grow_limit* (see
*pmfuse*(8)) or beyond the addresses of a direct client are refused, and nothing changes.
Having no space to take is no error. A devdax device can
be enlarged only while it is not mounted.

*-s*, *--size* _SIZE_
	Grow to this size, such as 8G, rounded down to 2 MiB. A file that is smaller is enlarged first.
	The default is _all_, for what the file or device has.

*--json*
	Print one JSON object, with _old_bytes_ and _new_bytes_.

# RESTART

*pmfusectl restart* hands a live mount to the program that is now at the path by which its daemon was
started. The process keeps its id, and programs notice only a pause. If that program is missing or
broken, is too old for the pool or refuses an option, the old daemon goes on serving and the command
says why. It is for root and for the user who mounted the pool.

*-o*, *--options* _OPTIONS_
	Change these options of *pmfuse*(8), separated by commas: *threads*, *busy_poll*, *commit*,
	*persisters*, *persist_interval*, *write_split*, *separation*, *hot_ext*, *cold_ext* or *cleaner*.
	The others stay as they are.

*--json*
	Print one JSON object, with _program_, _pid_, _old_version_, _version_ and _pause_seconds_.

# SCRUB

*pmfusectl scrub* has the daemon check all the data and metadata of every coffer, while the files stay
in use. It waits, shows progress on a terminal, and then lists each damaged file with its ranges and the
next step. SIGINT or SIGTERM stops the scrub. If one is running already, the command waits for that one.
It is for root and for the user who mounted the pool.

A scrub repairs nothing. It adds the checksums that are missing in a coffer that has them on. Damaged
metadata makes its coffer read-only until *coffer check --repair*.

The systemd timer _pmfuse-scrub@.timer_ scrubs a mount every month. It is off until you enable it, with
the mount point as its instance: see *EXAMPLES*.

*--background*
	Start the scrub, and do not wait for it.

*--status*
	Show the running or the last scrub of this mount, and start none.

*--stop*
	Stop the running scrub.

*--json*
	Print one JSON object, with _state_, _damaged_ and _findings_. _/usr/share/doc/pmfuse/damage.md_ has
	all the fields.

# COFFER

A coffer looks like a directory, but has its own space, quota, persister and error state. Links and
renames into or out of it give EXDEV. The mount point is the root coffer. These commands work on a
mounted pool, for root and for the user who mounted it, and each change is durable on return.

*create* makes a coffer as *mkdir*(1) makes a directory. *list* shows every coffer of the pool, with
its path from the pool's root. *set* changes a quota, a mode or checksums.

*adopt* makes a coffer of an existing directory, with the options of *create*. It copies the files, so
it needs room for them, and their inode numbers change. It refuses a directory in which something is in
use, or a file has a hard link to the outside. Programs that want into the directory wait meanwhile.

*check* verifies a coffer as *fsck.pmfuse*(8) would, and then each coffer inside it. Calls in the one
that is being checked wait, those of direct clients included, and the others keep serving. A client
that is using a file which a repair removes is cut off, and gets ENOTCONN.

*delete* removes a coffer in one step. It refuses one that is in use or has a direct client, or that
holds another coffer or an immutable or append-only file.

*dissolve* makes a coffer an ordinary directory of the one that holds it, whose quota, mode and
checksums its files take. No data is copied, and the files may stay in use. It refuses a coffer that
has a direct client, or for which the outer quota has no room.

*--quota* _SIZE_
	The most space that the coffer may take, rounded up to 2 MiB; _none_ or 0 is no limit. Beyond
	it, calls give EDQUOT. Coffers inside it do not count. If the coffer is over a new quota, *set*
	compacts it, and refuses if that is not enough.

*--mode* async|sync
	In _sync_ mode each call is durable when it returns. The default is _async_.

*--checksums* on|off
	Whether file data is checked. A new coffer takes the setting of the one that holds it. *set* also
	adds or removes the checksums of the files that are there, while they stay in use, and returns when
	that is done. It needs no space. After an unmount or a crash meanwhile, run it again.

*--direct*
	Keep the coffer ready for direct clients at all times. Only a pool that is flushed with
	*msync*(2) needs this: on PM every coffer takes clients. A direct coffer is always _sync_,
	holds no other coffer, and stays direct for life.

*--repair*
	Mend what *check* finds, and make the coffer writable again.

*--alone*
	Leave the coffers inside _PATH_ out of the check or repair.

*--force*
	Delete a coffer that is not empty, with all its files.

*--json*
	Print one JSON object. After a failure it has _error_, the name of an errno, and _message_.

# SNAPSHOT

*pmfusectl snapshot* makes _TO_ a read-only tree that shows _DIR_ at one instant, and shares its data.
_TO_ is a new name in the same coffer, and may lie inside _DIR_. A missing directory above it is made
with mode 700. Earlier snapshots are left out, and a coffer inside _DIR_ appears as an empty directory,
with a warning. Calls in the coffer wait meanwhile, and programs that store through a mapping may be
paused with *ptrace*(2). If one cannot be paused and does not rest, the command fails and says so.
A snapshot is durable on return, and after a crash whole or absent.

*list* shows the snapshots at or below _DIR_, by default the working directory. *delete* deletes
snapshots; nothing else changes one. Write _./list_ or _./delete_ for a directory of that name.

These commands are for root and the user who mounted the pool. A _TO_ is refused if users could reach
it whom a directory above _DIR_ keeps out. _/usr/share/doc/pmfuse/backup.md_ has more.

*--list*, *--delete*
	The same as *list* and *delete*.

*--json*
	Print one JSON object. For a new snapshot it has _path_, _inodes_, _shared_bytes_, _copied_bytes_
	and _nested_coffers_. For *list* it has _snapshots_, each with a _path_ and _taken_, in seconds
	since 1970. For *delete* it has the paths that were _deleted_. After a failure it has _error_, the
	name of an errno, and _message_.

# CLONE

*pmfusectl clone* makes _TO_ a writable copy of the file or tree _FROM_ that shares its data. _TO_ is a
new name in the same coffer, and appears only once the copy is whole. _FROM_ may be in a snapshot. It is
not copied at one instant otherwise.

Any user may run it. Like *cp -a*, it follows no symlink, and keeps modes, times, xattrs, ACLs, holes,
hard links and special files, and owners as far as the caller may. A file that loses its owner or group
loses its set-id bits too. The flags of *chattr*(1) are not kept. Snapshots inside _FROM_ are left
out, and coffers and mount points there become empty directories, each with a warning.

The copy grows in a directory beside _TO_ whose name starts with _.pmfuse-clone-_. Remove that if
a crash or SIGKILL has left it behind.

*--json*
	Print one JSON object, with _path_, _inodes_, _data_bytes_, _inodes_with_lost_attributes_, and
	the lists _snapshots_, _nested_coffers_ and _mount_points_. After a failure it has _error_ and
	_message_.

# INSPECT

*pmfusectl inspect* shows the structures of the pool in the file or devdax device _POOL_, and writes
nothing. It refuses a pool that is mounted: unmount it first, or use *stats* and *coffer list*.

Without a _PATH_ it shows the superblock, the coffers, the intent slots that are not idle, and what
each extent holds. An _abandoned_ coffer is one that a crash left half made or half deleted.

With a _PATH_ it shows that inode, its links, its file tree or directory index, and its extended
attributes. _PATH_ starts at the pool's root, or at an inode if it begins with *#* and a number, as in
the findings of *fsck.pmfuse*(8). Symlinks are not followed. The column _slots_ gives the way down
from the root of a tree or an index.

What is shown is what a mount would find, with committed intents replayed. Where a structure is damaged,
a field _damage_ says so and the rest is still shown; only *fsck.pmfuse*(8) checks everything. In
names and values, a backslash is doubled and a byte that is not printable UTF-8 is written as \\xNN.

*--json*
	Print one JSON object, with the same names as the text. Offsets are numbers.

*--limit* _N_
	Show at most _N_ rows of each table, and count the rest. The default is 1000; 0 is no limit.

# RUN

*pmfusectl run* runs _COMMAND_ with _libpmfuse-preload.so_ added to *LD_PRELOAD*. The file calls
that it and its children make in any directory of a pmfuse mount are then served in the calling
process, which is called a direct client. On a pool that is flushed with *msync*(2), that holds only
in a coffer made with *--direct*. While a coffer has a client, each call in it is durable when it
returns.

A process attaches, and so becomes a client, only after some tens of calls. The kernel gets the calls
before that, changes to files that it has cached and cannot give up, and all calls of a process that
could not open the pool, and of static and set-id programs. *run* warns if the caller cannot write the
pool of a mount that holds the working directory, or that the command line names.

*mmap*(2) with *MAP_SHARED_VALIDATE* and *MAP_SYNC* gives a direct mapping: one of the pool's own pages,
in which a flush and a fence make a store durable. PMDK programs ask for that by themselves. Where it
cannot be had the call gives *EOPNOTSUPP*; _/usr/share/doc/pmfuse/mmap.md_ lists the causes.

Its exit status is that of _COMMAND_, or else 125 if the library is missing, 126 if
_COMMAND_ cannot be run, and 127 if it is not found.

*--stats*
	When _COMMAND_ ends, print to stderr how many calls went direct in the whole process tree, why
	the others did not, why descriptors were handed to the kernel, why a file was not mapped
	directly, and whether protection keys were missing. If a signal ended _COMMAND_, the status is 128 plus its number.

*--eager*
	Attach at the first call, and go direct whenever that is possible, even if it is slower. This
	sets *PMFUSE_PRELOAD_EAGER*, which you can also set yourself.

*--dax*
	Make every shared mapping direct, and not only those with *MAP_SYNC*. One that cannot be direct
	uses the page cache, unless the file is mapped directly already. This sets
	*PMFUSE_PRELOAD_DAX*, which you can also set yourself.

# CRASHCHECK

*pmfusectl crashcheck* runs the file system on a simulated medium, builds the images that a power
cut could leave, and checks each against the crash contract. It needs no pool and no mount. After a
violation it prints the command that replays it.

*--soak*
	Run every sequence of three operations, and 10 million images.

*--seed* _N_
	Decide every random choice from _N_. The default is 1.

*-j*, *--jobs* _N_
	Use _N_ threads. The default is one for each CPU.

*--images* _N_
	Go on with long runs until _N_ distinct images have been checked.

*--only* _CASE_
	Run one case, such as _pair/75_, or one family, such as _pair_.

*--script* _COMMANDS_
	Run these commands in place of the cases. The language is that of *explain*, below, and *--help*
	lists it. The script starts from a small tree, or from an empty pool if it can run only there.

*--commit* _MODE_
	Check only one commit mode, _ordered_ or _batched_. The default is both.

*--drop* _SITE_
	Leave out one flush or fence, such as _fence:commit_.

*--drop-each*
	Leave out each flush and fence in turn, and require a violation.

*--list*
	Print the names of the cases, and run none.

*--json*
	Print JSON.

# CRASHTEST

*pmfusectl crashtest* runs _PROGRAM_ on a scratch mount whose daemon records every store, flush
and fence. It builds the images that a power cut could leave, mounts each that shows a new state, and
runs the check there. It needs no more rights than a mount does. It tests a program on pmfuse's crash
contract, which is stronger than POSIX's, so a program that passes may still lose data elsewhere.

The setup, the program and each check have the mount as their working directory, and *OLDPWD* names
the one that you were in. Each _CMD_ goes to *sh -c*. A failure prints the operation in flight, what
the check said, and a command that replays the state. The trace is kept in *TMPDIR* meanwhile. No
direct client can attach, so all calls go through the mount.

The setup and the program run twice, and share the limits. Changes to unrelated files are persisted
first in the order of the calls, and then newest first.

*--setup* _CMD_
	Make the files to start from. What it writes is durable.

*--check* _CMD_
	Judge a state, with status 0 if it is good. Its standard input is what the program had
	written to its standard output when the power was cut. It may change the files.

*-o*, *--options* _OPTION_[,_OPTION_...]
	Mount options, as for *pmfuse*(8). They follow _size=64M,flush=cacheline_.

*--seed* _N_
	Choose the crash points and images from _N_. The default is 1.

*--images* _N_
	Stop after _N_ distinct images. The default is 1000.

*--time-limit* _SECONDS_
	Start no more checks after this long. The default is 60.

*--timeout* _SECONDS_
	Count the setup, the program or a check as hung after this long. The default is 30.

*--persist-delay* _MILLISECONDS_
	Leave changes that nobody has synced pending for this long, so that a missing fsync shows. The
	default is 50. With 0 the persister starts as in any mount.

*--allow-full*
	Go on if a command runs out of space, which otherwise counts as trouble.

*--keep* _DIRECTORY_
	Keep a failed state in this new or empty directory, and not in a new one in *TMPDIR*. It gets
	the pool, as _image_, and the check's input, as _output_.

*--replay* _DIRECTORY_
	Run only the check, on a copy of the state that is kept there.

*--pool-dir* _DIRECTORY_
	Make the scratch pool there, and not in _/dev/shm_.

*--json*
	Print one JSON object. After trouble it has _error_, the name of an errno, and _message_.

# EXPLAIN

*pmfusectl explain* runs _SCRIPT_, or standard input if that is *-*, on a new pool in a simulated
medium. It prints each step's records, stores, flushes and fences, marks the commit points, and
mounts crash images to show what a power cut could leave. The same script always gives the same
output. A terminal gets colour, unless *NO_COLOR* is set.

A script has up to 60 steps, separated by new lines or semicolons. Quotes, backslashes and comments
are as in a shell, and a path may leave out its leading slash. *--help* lists the commands, such as
*create*, *write*, *rename* and *fsync*, and marks the few that only *crashcheck --script* runs.
Nothing is persisted until *fsync*, *persist*, *sync* or *step*. A real persister may run at any moment,
so the end of each step also lists every other tree that the crash contract allows, marked with _if_.

*--html* _FILE_
	In place of the text, write one self-contained page that steps through the trace and draws both
	views. A _FILE_ of *-* is standard output.

*--json*
	In place of the text, print the data that the page shows.

*--commit* _MODE_
	The commit mode, _ordered_ (the default) or _batched_.

*--drop* _SITE_
	Leave out one flush or fence, such as _fence:prepare_, and show what then goes wrong.

# EXIT STATUS

*0*
	All is well.

*1*
	The command failed, a scrub was stopped, *doctor* or *health* found a problem, or *crashcheck* found a violation (with
	*--drop-each*, found none for some site), or *explain* did, or the check of *crashtest* failed.

*2*
	The command line was wrong, or the script of *explain* was. From *crashtest* it means any
	trouble that leaves no verdict, such as a command that hangs, is missing or fills the pool.

*4*
	*scrub* or *coffer check* found damage, and it is still there.

# EXAMPLES

See whether a device is ready to be mounted:

```
pmfusectl doctor /dev/dax0.0
```

Make a copy durable before cutting the power:

```
cp -a results /mnt && pmfusectl sync /mnt
```

Give a tenant a subtree of at most 10 GiB:

```
pmfusectl coffer create --quota 10G /mnt/alice && chown alice /mnt/alice
```

Scrub a mount every month:

```
systemctl enable --now "pmfuse-scrub@$(systemd-escape --path /mnt/pm).timer"
```

Follow a create to the medium:

```
echo 'create a; persist' | pmfusectl explain -
```

See whether a way of saving a file survives a power cut:

```
pmfusectl crashtest --setup 'echo old >f' --check 'grep -x -e old -e new f' -- sh -c 'echo new >f'
```

# SEE ALSO

*pmfuse*(8), *mkfs.pmfuse*(8), *fsck.pmfuse*(8), *ndctl*(1), *daxctl*(1)
