#!/bin/sh
# make-disks.sh IMAGE SIZE NAME...: give each VM a copy of a cloud image, and a seed disk from
# which cloud-init reads its name and ./user-data. A disk that exists is left as it is.
set -eu
[ $# -ge 3 ] || { echo "usage: $0 IMAGE SIZE NAME..." >&2; exit 2; }
image=$1 size=$2
shift 2
scratch=$(mktemp -d -p .)
trap 'rm -rf "$scratch"' EXIT

for name; do
  if [ ! -e "$name.img" ]; then
    qemu-img convert -O qcow2 "$image" "$scratch/disk"
    qemu-img resize -q -f qcow2 "$scratch/disk" "$size"
    mv "$scratch/disk" "$name.img"
  fi
  if [ ! -e "$name-seed.img" ]; then
    printf 'instance-id: "%s"\nlocal-hostname: "%s"\n' "$name" "$name" >"$scratch/meta-data"
    xorrisofs -quiet -V cidata -J -r -o "$scratch/seed" user-data "$scratch/meta-data"
    mv "$scratch/seed" "$name-seed.img"
  fi
done
