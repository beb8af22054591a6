pmfusectl(8)

# NAME

pmfusectl - look at and control pmfuse pools and mounts

# SYNOPSIS

*pmfusectl doctor* [_POOL_]

*pmfusectl stats* [*--json*] _MOUNTPOINT_

*pmfusectl sync* _MOUNTPOINT_

*pmfusectl crashcheck* [_OPTION_...]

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

Given a _POOL_, it also says what that file or device holds, how it would be flushed, and what a
power cut would do to it.

Each finding is marked _ok_, _note_ or _PROBLEM_. A problem is something that would stop a mount.

# STATS

*pmfusectl stats* shows a mount's space, backlog, flushes, fences, operations and FUSE requests.
Counts start at the mount.

*--json*
	Print one JSON object.

# SYNC

*pmfusectl sync* returns once all that was written to a mount is durable, the kernel's dirty pages
included. *sync*(1) cannot promise that, since it never reaches a FUSE daemon.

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

*--script* _ACTIONS_
	Run these actions, separated by semicolons, on a small tree. *--help* lists the actions.

*--drop* _SITE_
	Leave out one flush or fence, such as _fence:commit_.

*--drop-each*
	Leave out each flush and fence in turn, and require a violation.

*--list*
	Print the names of the cases, and run none.

*--json*
	Print JSON.

# EXIT STATUS

*0*
	All is well.

*1*
	The command failed, *doctor* found a problem, or *crashcheck* found a violation (with
	*--drop-each*, found none for some site).

*2*
	The command line was wrong.

# EXAMPLES

See whether a device is ready to be mounted:

```
pmfusectl doctor /dev/dax0.0
```

Make a copy durable before cutting the power:

```
cp -a results /mnt && pmfusectl sync /mnt
```

# SEE ALSO

*pmfuse*(8), *mkfs.pmfuse*(8), *fsck.pmfuse*(8), *ndctl*(1), *daxctl*(1)
