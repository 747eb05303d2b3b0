#!/bin/sh
# build.sh OUT MIRROR KERNEL_ARGUMENTS [PACKAGE...]: build a Debian 13 host. Needs root.
#
#   OUT/disk.raw   its root file system
#   OUT/grub.img   GRUB's core. QEMU loads it as a multiboot kernel, so the disk needs no partitions
#   OUT/key        logs in as root, from outside and from another such host
#   OUT/usr        the QEMU that emulates it and its Python, to be run on this machine
set -eu
out=$1 mirror=$2 arguments=$3
shift 3
umask 022
root=$(mktemp -d) tools=$(mktemp -d)
trap 'rm -rf --one-file-system "$root" "$tools"' EXIT
trap 'exit 1' HUP INT TERM
chmod 755 "$root" "$tools"

bootstrap() {
  mmdebstrap --quiet --mode=root --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --aptopt='Acquire::Retries "5"' "$@" </dev/null
}

# The emulator is the QEMU of Debian's backports. In Debian 13's own QEMU 10.0, a CPU's write to a
# device can reach another device while a PCI device is switched on or off, so timers get lost.
bootstrap --variant=extract --include=qemu-system-x86,python3 \
  --aptopt='APT::Default-Release "trixie-backports"' \
  trixie "$tools" "$mirror" "deb $mirror trixie-backports main"
mv "$tools/usr" "$out"

packages="systemd-sysv udev dbus kmod procps iproute2 pciutils numactl irqbalance apparmor
  linux-image-amd64 busybox-static cpio grub-pc-bin grub2-common
  openssh-server openssh-client netcat-openbsd
  libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils ovmf swtpm swtpm-tools
  python3-libvirt python3-click python3-lxml python3-jinja2 python3-yaml $*"

# The initramfs gets only the drivers for the root disk, as a full one takes long to unpack.
bootstrap --variant=apt --include="$(echo $packages)" \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
  --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
  --essential-hook='cd "$1"
    mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d
    printf "%s\n" MODULES=list COMPRESS=gzip RESUME=none >etc/initramfs-tools/conf.d/lab
    printf "%s\n" virtio_pci virtio_blk ext4 crc32c_generic \
      >usr/share/initramfs-tools/modules.d/lab' \
  trixie "$root" "$mirror"
cd "$root"

# The package itself is copied in after each first boot.
printf '#!/bin/sh\nexec python3 -P -m vmplace "$@"\n' >usr/local/bin/vmplace
chmod +x usr/local/bin/vmplace

ssh-keygen -q -t ed25519 -N '' -C lab -f "$out/key"
install -Dm600 "$out/key" root/.ssh/id_ed25519
install -Dm600 "$out/key.pub" root/.ssh/authorized_keys
echo 'StrictHostKeyChecking accept-new' >root/.ssh/config
# While the host boots, logins time out, and sshd would then shut their address out.
echo 'PerSourcePenalties no' >etc/ssh/sshd_config.d/lab.conf

# Nothing of this machine stays in the image. Each host gets its name from SMBIOS.
truncate -s 0 etc/apt/sources.list etc/resolv.conf etc/machine-id
rm -f etc/hostname
echo '/dev/vda / ext4 defaults 0 0' >etc/fstab

interface() { # NAME MAC ADDRESS
  printf '[Match]\nMACAddress=%s\n[Network]\nAddress=%s/24\nLinkLocalAddressing=no\n' "$2" "$3" \
    >"etc/systemd/network/10-$1.network"
}
interface ssh 52:54:00:00:00:01 10.0.2.15
echo '127.0.0.1 localhost' >etc/hosts
for n in 1 2; do
  interface host$n 52:54:00:00:01:0$n 10.9.0.$n
  echo "10.9.0.$n host$n" >>etc/hosts
done
chroot . systemctl -q enable systemd-networkd
# Units and drivers that no test needs, and that make an emulated boot longer.
printf 'blacklist %s\n' iTCO_wdt lpc_ich pcspkr aesni_intel ghash_clmulni_intel \
  sha512_ssse3 sha256_ssse3 sha1_ssse3 crct10dif_pclmul crc32_pclmul >etc/modprobe.d/lab.conf
chroot . systemctl -q mask systemd-networkd-wait-online systemd-firstboot getty@tty1 \
  apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap \
  fstrim.timer ldconfig systemd-journal-catalog-update modprobe@drm

# On a busy machine, units and devices take longer than systemd's 90 s.
printf 'DefaultTimeoutStartSec=600\nDefaultDeviceTimeoutSec=600\n' >>etc/systemd/system.conf

# The first grub.cfg is written here, and lasts until update-grub runs inside.
xen_arguments='console=com1 com1=115200 dom0_mem=2048M,max:2048M dom0_max_vcpus=2 spec-ctrl=no'
cat >etc/default/grub <<END
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_DISABLE_OS_PROBER=true
GRUB_DISABLE_LINUX_UUID=true
GRUB_CMDLINE_LINUX="$arguments"
END
mkdir -p boot/grub
cp -r usr/lib/grub/i386-pc boot/grub/
if xen=$(ls boot/xen-*.gz 2>/dev/null); then
  # QEMU does not emulate vme, and libvirt's Xen driver starts only if some CPU model matches.
  sed -i "/name='vme'/d" usr/share/libvirt/cpu_map/x86_486.xml
  cat >>etc/default/grub <<END
GRUB_CMDLINE_XEN="$xen_arguments"
GRUB_CMDLINE_LINUX_XEN_REPLACE="$arguments console=hvc0"
END
  cat >boot/grub/grub.cfg <<END
insmod gzio
multiboot /$xen placeholder $xen_arguments
module /vmlinuz placeholder root=/dev/vda ro $arguments console=hvc0
module --nounzip /initrd.img
boot
END
else
  # Emulated, udev is so slow that libvirtd would try its autostart guests before KVM is there.
  echo kvm_amd >etc/modules-load.d/lab.conf
  cat >boot/grub/grub.cfg <<END
linux /vmlinuz root=/dev/vda ro $arguments
initrd /initrd.img
boot
END
fi
chroot . grub-mkimage -O i386-pc -p '(hd0)/boot/grub' biosdisk ext2 >"$out/grub.img"

mke2fs -q -t ext4 -d . "$out/disk.raw" 6G
chown -R --reference="$out" "$out"
