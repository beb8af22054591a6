fsck.pmfuse(8)

# NAME

fsck.pmfuse - check and repair a pmfuse pool

# SYNOPSIS

*fsck.pmfuse* [*-n* | *-y* | *-p* | *-r*] [*-f*] [*-q*] [*-v*] [*-C* [_FD_]] [*--json*] _POOL_

# DESCRIPTION

*fsck.pmfuse* checks the pool in the file or devdax device _POOL_, with all its coffers, names the
path of each thing that is damaged, and can repair it. It refuses a pool that is mounted, and waits for
a daemon that is still unmounting. *pmfusectl coffer check* checks one coffer of a mounted pool.

_POOL_ may also be *LABEL=*_NAME_ or *UUID=*_ID_; see *pmfuse*(8). Through *fsck*(8), write the key in
lower case.

A crash needs no check: the pool mounts at once, and space that the crash left unreachable comes
back by itself. Such space is not an error. Run *fsck.pmfuse* when the daemon has logged damage, or
after the hardware has lost or changed data.

One wrong byte in an inode, a name, a pointer or a checksum is corrected exactly. After worse damage a file keeps
whatever can still be read. If its permissions are in doubt it is made private, and if its owner or size
is too, it goes to the user who ran the repair. A repair never gives anybody more access.

All file data that has checksums is read and compared with them. Each file that fails is named, with
the range of bytes, and so is each file with data on a bad block. These count as errors that are left:
no repair brings the data back, and reading it still fails with EIO. Restore or delete those files.
The rest of the pool is repaired and mounts as usual. *pmfusectl scrub* checks the data of a mounted pool.

Files that share pages still do after a repair, and snapshots stay read-only. What has lost the top
directory of its snapshot becomes an ordinary tree, which *rm*(1) can remove.

A repair may be interrupted, even by a power cut, and run again. Until it has finished, the coffers that
it concerns mount read-only.

# OPTIONS

*-n*, *--no*
	Check the whole pool, and write nothing.

*-y*, *--yes*
	Check the whole pool, and repair everything without asking. This also frees the space that a
	crash left unreachable.

*-p*, *-a*, *--preen*
	For use at boot. Check the whole pool only if a coffer is marked as damaged, or if a superblock,
	a coffer's header or the extent table is. Repair it only if no setting, name, attribute or data
	is at stake.

*-r*, *--ask*
	The default. Check the whole pool, and if there are errors ask once whether to repair them.
	With *--json*, or if standard input is not a terminal, this is the same as *-n*.

*-f*, *--force*
	With *-p*, check the whole pool even if there is no sign of damage.

*-C*, *--progress* _FD_
	Write lines of "pass done total pool" to the descriptor _FD_, as *fsck*(8) expects. With 0 or no
	number, draw a bar on standard error, which is the default on a terminal. A negative number
	turns progress off.

*--json*
	Print one JSON object instead of text. Its *status* is *clean*, *repaired*, *damaged* or
	*failed*. Each member of *errors* and *errors_left* has a *kind*, a *path*, an *offset*, a
	*problem* and a *remedy*. One for data that fails its checksum also has a *position* in the file
	and a number of *bytes*.

*-q*, *--quiet*
	Print nothing if the pool is clean.

*-v*, *--verbose*
	Also print the pool's label, UUID and size, how its last mount ended, and what it holds.

*-h*, *--help*
	Print a summary of the options.

*-V*, *--version*
	Print the version.

In all output, a backslash in a name is doubled, and a byte that is not printable UTF-8 is written
as \\xNN.

# LOST+FOUND

Each coffer has its own *lost+found*, in its root; one that others can enter is passed over for
*lost+found.1*. A file, directory or coffer that no name leads to
becomes *lost+found/#*_INODE_. Data that was cut off from a file becomes the sparse file
*lost+found/#*_INODE_*.data*, with each page at its old offset. Such a file may hold old bytes of other
files, so only the user who ran the repair can read it. Shared pages do not record whose they were, so
all that were cut off go into one such file, in the order in which they lie in the pool.

# EXIT STATUS

*0*
	There were no errors.

*1*
	There were errors, and all have been repaired.

*4*
	Errors are left.

*8*
	The pool could not be checked: it is missing, in use, truncated or not a pool.

*16*
	The command line is wrong.

*32*
	SIGINT or SIGTERM ended the run.

# SEE ALSO

*pmfuse*(8), *mkfs.pmfuse*(8), *pmfusectl*(8), *fsck*(8), *ndctl-clear-errors*(1)
