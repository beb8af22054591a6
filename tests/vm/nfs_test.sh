#!/usr/bin/env bash
# Exports a mount over NFS on the guest's loopback. A client's handle must outlive the server's
# caches, a restart and a remount, and must go stale, not lead to another file, when its inode is
# reused.
source "$(dirname "$0")/../support/script.sh"
if [[ ${1:-} != in-guest ]]; then
  exec "$source_dir/tools/vm.sh" --no-build --timeout 600 tests/vm/nfs_test.sh in-guest </dev/null
fi
[[ $(uname -n) == pmfuse-vm ]] || die "this part runs only in tools/vm.sh"

server=/mnt/server client=/mnt/client
mkdir $server $client
: >/var/lib/nfs/etab

start_server() {
  pmfuse /dev/dax0.0 $server
  # FUSE has no device to name it by, so the export needs an fsid.
  exportfs -o rw,fsid=0,no_subtree_check,no_root_squash 127.0.0.1:$server
  rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 2
} 7<&- 8<&-

# The server lets go of its files only when it stops.
stop_server() {
  rpc.nfsd 0
  exportfs -u 127.0.0.1:$server
  umount $server
}

# The client can serve an open descriptor only by its handle.
expect_handles_work() {
  expect_equal "the held file" "$(dd if=/dev/fd/7 iflag=direct bs=1M status=none)" kept
  expect_equal "the held folder" "$(ls /dev/fd/8/)" kept
}

drop_caches() {
  exportfs -f
  sync
  echo 3 >/proc/sys/vm/drop_caches
}

modprobe --all nfsd nfsv4
mount -t nfsd nfsd /proc/fs/nfsd
mkdir -p /var/lib/nfs/v4recovery
rpc.mountd --no-nfs-version 3
start_server
# Without delegations the client asks the server every time.
echo 0 >/proc/sys/fs/leases-enable
mount -t nfs4 -o noac,lookupcache=none,soft 127.0.0.1:/ $client

say "files written by the client are the server's"
mkdir -p $client/a/b
cp -R tools/vm $client/a
echo kept >$client/a/b/kept
diff -r tools/vm $server/a/vm
exec 7<$client/a/b/kept 8<$client/a/b

say "handles survive a rename and the loss of the server's caches"
mv $server/a/b $server/moved
drop_caches
expect_handles_work

say "handles, a lock and a writer carry on through a restart"
exec 9>>$client/records
flock 9
(
  for ((number = 1; ; number++)); do
    echo $number >&9
    [[ ! -e /tmp/stop ]] || break
    sleep 0.05
  done
  echo $number >/tmp/count
) &
until [[ -s $server/records ]]; do kill -0 $! && sleep 0.1; done
pmfusectl restart $server
touch /tmp/stop
wait $!
expect_equal "the records" "$(<$server/records)" "$(seq "$(</tmp/count)")"
expect_failure 1 "" flock --nonblock $client/records true
exec 9>&-
drop_caches
expect_handles_work

say "handles survive a remount"
stop_server
start_server
expect_handles_work

say "a handle goes stale when its inode number is used again"
echo old >$server/doomed
number=$(stat -c %i $server/doomed)
# O_PATH holds the handle without opening the file, which would keep it alive on the server.
/usr/bin/python3 - $client/doomed $server "$number" <<'END'
import errno, os, subprocess, sys
path, server, number = sys.argv[1:]
handle = os.open(path, os.O_PATH)
os.unlink(f"{server}/doomed")
for attempt in range(5000):
    if attempt % 100 == 0:
        subprocess.run(["pmfusectl", "sync", server], check=True)
    with open(f"{server}/new{attempt}", "w") as file:
        file.write("another file")
        if os.fstat(file.fileno()).st_ino == int(number):
            break
else:
    sys.exit("the inode number was never used again")
try:
    sys.exit("the old handle read: " + open(f"/dev/fd/{handle}").read())
except OSError as error:
    assert error.errno == errno.ESTALE, error
END

exec 7<&- 8<&-
umount $client
stop_server
fsck.pmfuse -n /dev/dax0.0
