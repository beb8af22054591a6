# What tools/vm.sh boots: Debian's kernel, unpacked rather than installed, and an initramfs that
# mounts the host's tree. Both are cached; remove the cache to get a newer kernel.
# shellcheck shell=bash disable=SC2154

image_dir=$cache_dir/vm/kernel

download_kernel() {
  local package
  package=$(apt-cache depends linux-image-amd64 2>/dev/null |
    awk '/Depends: linux-image-/ { print $2; exit }')
  [[ -n $package ]] && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" >&2
}

unpack_kernel() {
  local work=$image_dir.partial
  say "fetching a kernel for the guest into $image_dir"
  rm -rf "$work" && mkdir -p "$work"
  (cd "$work" && { download_kernel || { as_root apt-get -qq update && download_kernel; }; }) ||
    die "cannot download Debian's linux-image-amd64; unpack a kernel package in $image_dir" 125
  dpkg-deb --fsys-tarfile "$work"/*.deb | tar -x -C "$work" --exclude=sound \
    --exclude=drivers/{gpu,iio,infiniband,media,net,scsi,staging,usb}
  rm "$work"/*.deb
  if [[ ! -d $work/lib ]]; then ln -s usr/lib "$work/lib"; fi
  mv "$work" "$image_dir"
}

# pack_initramfs KERNEL_VERSION FILE
pack_initramfs() {
  local tree=$run_dir/initramfs module count=10
  mkdir -p "$tree"/{bin,modules}
  cp /bin/busybox "$tree/bin"
  install -m 755 "$source_dir/tools/vm/init.sh" "$tree/init"
  depmod --basedir "$image_dir" "$1" 2>/dev/null
  # Numbered so that each comes after those it needs.
  while read -r module; do
    cp "$module" "$tree/modules/$((count++))-${module##*/}"
  done < <(modprobe --config /dev/null --dirname "$image_dir" --set-version "$1" --show-depends \
    --all virtio_pci 9pnet_virtio 9p overlay virtio_console virtio_rng |
    awk '$1 == "insmod" && !seen[$0]++ { sub(/^insmod /, ""); sub(/ +$/, ""); print }')
  (cd "$tree" && find . | cpio --quiet --create --format newc --owner 0:0) >"$2.partial"
  mv "$2.partial" "$2"
}

# Sets bare_qemu to a command that boots the image on a machine with no devices.
prepare_image() {
  local lock kernels initramfs
  mkdir -p "$cache_dir/vm"
  exec {lock}>"$cache_dir/vm/lock"
  flock "$lock"
  [[ -d $image_dir ]] || unpack_kernel
  kernels=("$image_dir"/boot/vmlinuz-*)
  [[ -f ${kernels[0]} ]] || die "there is no kernel in $image_dir/boot; remove $image_dir" 125
  initramfs=$image_dir/initramfs-$(cat "$source_dir"/tools/vm/{init,image}.sh | md5sum | cut -c -12)
  [[ -f $initramfs ]] || pack_initramfs "${kernels[0]##*/vmlinuz-}" "$initramfs"
  exec {lock}>&-
  bare_qemu=(qemu-system-x86_64 -nodefaults -no-user-config -display none -nic none -no-reboot
    -kernel "${kernels[0]}" -initrd "$initramfs")
}

# Inside another virtual machine /dev/kvm may open and still not run a guest, so this boots one.
kvm_works() {
  [[ -r /dev/kvm && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo || return
  [[ $(timeout --signal KILL 15 "${bare_qemu[@]}" -accel kvm -cpu host -m 256M -serial stdio \
    -append "console=ttyS0 quiet panic=-1 rdinit=/bin/busybox -- echo guest-ran" \
    </dev/null 2>/dev/null) == *guest-ran* ]]
}
