umount.pmfuse(8)

# NAME

umount.pmfuse - unmount a pmfuse pool, and wait until all is durable

# SYNOPSIS

*umount* _MOUNTPOINT_

*umount.pmfuse* [*-flnrv*] [*-N* _NAMESPACE_] [*-t* _TYPE_] _MOUNTPOINT_

# DESCRIPTION

The kernel does not wait for a FUSE daemon when it unmounts. *umount*(8) runs
this helper, under the name *umount.fuse.pmfuse*, which unmounts and then waits
up to 80 seconds for the daemon to finish persisting and release the pool. That
is what holds back a systemd shutdown.

It does not wait if the file system is still mounted somewhere else.

*fusermount3 -u* and *umount -i* do not run it. Nor does root's *umount* of a full
path, unless the mount was made by *mount*(8) or *-c* is given. After those,
*flock -s* _POOL_ *true* waits in the same way.

# OPTIONS

*-l*
	Detach the mount now, and do not wait.

*-f*
	Cut the connection to the daemon, and do not wait.

*-n*, *-r*, *-v*
	As for *umount*(8).

*-N* _NAMESPACE_
	Unmount in the mount namespace that the file _NAMESPACE_ stands for.

*-t* _TYPE_
	Ignored.

*-h*, *--help*, *-V*, *--version*
	Print the usage, or the version.

# EXIT STATUS

That of *umount*(8).

# SEE ALSO

*pmfuse*(8), *mount.pmfuse*(8), *umount*(8)
