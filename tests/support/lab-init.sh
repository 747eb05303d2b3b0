#!/bin/busybox sh
# The emulated host's first process. It builds a root in memory around this machine's /usr,
# starts libvirtd, then runs each job whose number arrives on the second serial port.
/bin/busybox --install -s /bin
mount -t proc proc /proc
for module in /modules/*; do insmod "$module"; done

mount -t tmpfs -o mode=755 root /new
cd /new || exit
mkdir -p share proc sys dev run tmp root etc/libvirt lab/bin lab/drivers lab/jobs \
  var/log/libvirt/qemu var/lib/libvirt var/cache/libvirt var/tmp
chmod 1777 tmp var/tmp
while read -r tag folder; do
  mkdir -p "./$folder"
  mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose "$tag" "./$folder"
done </mounts
for tag in share lab/jobs; do
  mount -t 9p -o trans=virtio,msize=512000,cache=mmap "${tag#*/}" $tag
done
for link in bin sbin lib lib64; do ln -s usr/$link $link; done
ln -s /run var/run
mount -t proc proc proc
mount -t sysfs sys sys
mount -t devtmpfs dev dev
mount -t cgroup2 cgroup sys/fs/cgroup
mkdir -p dev/pts dev/shm dev/hugepages
mount -t devpts pts dev/pts
mount -t hugetlbfs huge dev/hugepages
ln -s /proc/self/fd dev/fd
cp -a /files/. .
hostname lab

# libvirtd would load every driver and probe every emulator, which takes minutes here.
for driver in qemu nodedev secret; do
  ln -s "$(ls usr/lib/*/libvirt/connection-driver/libvirt_driver_$driver.so | sed 's,^,/,')" lab/drivers/
done
for emulator in usr/bin/qemu-system-*; do
  [ -L "$emulator" ] || [ "${emulator##*-}" = x86_64 ] || mount --bind etc/group "$emulator"
done

export PATH=/lab/bin:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
exec /bin/switch_root /new /bin/bash -c '
  LIBVIRT_DRIVER_DIR=/lab/drivers libvirtd -d || exit
  virsh capabilities >/dev/null || exit
  exec 3<>/dev/ttyS1
  stty raw -echo <&3
  echo 0 >&3
  cd /share
  while read -r job <&3; do
    bash "$job.sh" >"$job.out" 2>"$job.err" </dev/null 3<&-
    echo $? >&3
  done'
