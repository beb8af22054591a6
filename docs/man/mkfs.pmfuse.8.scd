mkfs.pmfuse(8)

# NAME

mkfs.pmfuse - make an empty pmfuse pool

# SYNOPSIS

*mkfs.pmfuse* [*--size* _SIZE_] [*--force*] [*--label* _LABEL_] [*--checksums* *on*|*off*] [*-qv*] _POOL_ [_SIZE_]

*mkfs -t pmfuse* [_OPTION_...] _POOL_ [_SIZE_]

# DESCRIPTION

*mkfs.pmfuse* makes an empty file system in _POOL_, which is a devdax device such as
_/dev/dax0.0_, or a regular file: on a DAX file system, on tmpfs or on a disk. The root directory
belongs to the user who runs it.

Without *--force*, _POOL_ must be new or entirely zero. Every check comes before the first write,
so a refusal leaves _POOL_ as it was. A pool that is mounted is refused even with *--force*; one
that has just been unmounted is waited for, for up to a minute.

All of a file's space is reserved, so that the pool cannot later run out of room underneath. A new
file has mode 0600, because whoever can read it can read every file in the pool.

A devdax device on virtio-pmem is refused, since nothing can be made durable there. Put a file system
on the device, and the pool in a file.

A pool uses a multiple of 2 MiB, and needs at least 4 MiB. A _SIZE_ after _POOL_ is the same as
*--size*, except that a bare number is KiB, as for *mkfs.ext4*(8).

An existing pool may be named as *LABEL=*_NAME_ or *UUID=*_ID_; see *pmfuse*(8).

# OPTIONS

*-s*, *--size* _SIZE_
	Create the file with this size, or resize it. _SIZE_ is a number of bytes, or is written like
	1G, 1g, 1GiB, 1GB or 1.5G; K, M, G and T are powers of 1024. A device is always used whole.

*-f*, *-F*, *--force*
	Make a pool whatever _POOL_ holds. This also skips the check for zeros, which reads all of a
	blank device. The old data becomes unreachable, but most of it is not overwritten.

*-L*, *--label* _LABEL_
	Name the pool, in up to 64 bytes.

*--checksums* *on*|*off*
	Whether file data gets checksums, so that a read of damaged data fails with EIO. They are on by
	default, and take no space. New coffers inherit the choice, and *pmfusectl coffer set* changes it
	later. pmfuse 0.1 can read only a pool that has never had them.

*-q*, *--quiet*
	Print nothing but errors.

*-v*, *--verbose*
	Print what was made, even with *-q*.

*-h*, *--help*
	Print a summary of the options.

*-V*, *--version*
	Print the version.

# EXIT STATUS

*0*
	The pool was made.

*1*
	_POOL_ was refused, or writing to it failed.

*2*
	The command line was wrong.

# EXAMPLES

Emulate persistent memory in a file on tmpfs:

```
mkfs.pmfuse --size 1G /dev/shm/pool
```

Replace whatever a device holds:

```
mkfs.pmfuse --force --label scratch /dev/dax0.0
```

# SEE ALSO

*pmfuse*(8), *fsck.pmfuse*(8), *pmfusectl*(8), *ndctl-create-namespace*(1)
