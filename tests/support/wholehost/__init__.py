"""A whole emulated Debian 13 host: GRUB, systemd, AppArmor, KVM and an IOMMU, or else Xen."""
