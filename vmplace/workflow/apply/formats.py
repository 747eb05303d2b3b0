"""Whether each disk is in the format that vmplace guessed from its name."""

from typing import get_args

from vmplace.domain.disks import declared_formats
from vmplace.errors import WouldLoseDataError
from vmplace.hypervisor.images import Images
from vmplace.model.devices import DiskFormat
from vmplace.workflow.apply.targets import Target


def check_formats(images: Images, target: Target, *, defined: bool) -> None:
    """Refuse a disk whose entry states no format, if its header contradicts its definition.

    The header is never believed, because a guest can write any header to a raw disk. A qcow2
    header could name a file of the host as its backing file, and so let the guest read that.
    A remote host reads a disk only for a domain that is `defined` there.
    """
    declared = declared_formats(target.root)
    in_use = declared_formats(target.old.root) if target.old and target.running else {}
    for disk in target.vm.request.devices.disk_devices:
        if disk.options.format or disk.path in in_use or disk.path not in declared:
            continue
        guess = declared[disk.path]
        image = images.header(disk.path)
        if image is None and defined:
            image = images.raw_content(disk.path, target.domain.uuid or "")
        if image and image.format != guess:
            way = f"write disk: {{path: {disk.path}, format: {image.format}}}"
            if image.format not in get_args(DiskFormat):
                way = "convert it with `qemu-img convert -O qcow2`"
            raise WouldLoseDataError(
                f'"{target.name}" would open {disk.path} as {guess}, but its content is '
                f"{image.format}",
                f"if you made it as {image.format}, {way}; if it really is {guess}, write "
                f"format: {guess}",
            ).about(target.name)
