"""An encrypted way for a guest's memory and disks from one host to another.

No call of libvirt says whether QEMU has certificates, or whether one daemon can log in to another.
So each way is tried with an empty guest, which is never defined and never runs.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from lxml import etree

from vmplace.domain.edit import add, clone
from vmplace.domain.storage import is_loopback
from vmplace.errors import BadValueError, UnencryptedError
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.migration.job import migrate
from vmplace.hypervisor.migration.record import Link
from vmplace.model.migration import Channel, MigrationOptions
from vmplace.xmlparse import Element

PROBE_NAME, _PROBE_UUID = "vmplace-probe", "0d5b1f0e-7c1a-4b5e-9a52-766d706c6163"
_ENCRYPTED = ("ssh", "libssh", "libssh2", "tls")


def stays_inside(migrate_uri: str | None) -> bool:
    """Whether memory that is sent to this URI reaches no network."""
    try:
        parts = urlsplit(migrate_uri or "")
        # libvirt also takes tcp:HOST:PORT, without the slashes.
        host = parts.hostname or urlsplit(f"//{parts.path}").hostname or ""
    except ValueError as error:
        raise BadValueError(
            f'"{migrate_uri}" is not a URI', "write one such as tcp://kvm2"
        ) from error
    return parts.scheme == "unix" or is_loopback(host)


def needs_channel(options: MigrationOptions) -> bool:
    """Whether the guest's memory must be encrypted, and no way to do so has been found yet."""
    plain = options.plaintext or stays_inside(options.migrate_uri)
    return options.channel is None and (options.tls or not plain)


def secured(link: Link, like: Element, options: MigrationOptions, copies: bool) -> MigrationOptions:
    """The options with the first encrypted way that works. Hold the locks of both hosts.

    `like` is the guest that is to move, and `copies` says whether disks go with it.
    """
    if not needs_channel(options):
        return options
    causes = []
    for channel in (Channel.TLS, Channel.TUNNEL):
        chosen = replace(options, channel=channel, tls=channel is Channel.TLS)
        cause = _against_tunnel(link.destination, options, copies) if not chosen.tls else None
        if not (cause := cause or _try(link, like, chosen)):
            return chosen
        causes.append(f"\n  {channel.value}: {cause}")
    raise UnencryptedError(
        f"there is no encrypted way to {link.destination.uri}{''.join(causes)}",
        "for TLS, put certificates in /etc/pki/qemu on both hosts. For a tunnel, let the source's "
        "root log in to the destination without a prompt. --plaintext sends the guest's memory "
        "and disks unencrypted",
    )


def _against_tunnel(destination: Connection, options: MigrationOptions, copies: bool) -> str | None:
    parts = urlsplit(destination.uri)
    transport = parts.scheme.partition("+")[2] or ("tls" if parts.hostname else "unix")
    private = transport == "unix" or (transport == "tcp" and is_loopback(parts.hostname or ""))
    reasons = {
        "--tls asks for TLS": options.tls,
        "it cannot copy disks": copies,
        "it does not go with --post-copy": options.post_copy,
        "it does not go with --migrate-uri": options.migrate_uri,
        f"a connection by {transport} is not encrypted": not (transport in _ENCRYPTED or private),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _try(link: Link, like: Element, options: MigrationOptions) -> str | None:
    """libvirt's reason, if an empty guest does not get from one host to the other."""
    api = libvirt()
    plain = replace(options, post_copy=False, auto_converge=False, bandwidth_mib=0)
    _remove_probes(link)  # a run that was killed may have left one
    try:
        with failing(f"start an empty guest on {link.source.uri}, to try the encryption"):
            probe = link.source.raw.createXML(_probe_xml(like), api.VIR_DOMAIN_START_PAUSED)
        try:
            migrate(probe, link, plain, {}, 0)
        except api.libvirtError as error:
            return " ".join(str(error).split())
        return None if _probe_on(link.destination) else "that URI leads the source to another host"
    finally:
        _remove_probes(link)


def _probe_on(host: Connection) -> Any:
    with suppress(libvirt().libvirtError):
        return host.raw.lookupByUUIDString(_PROBE_UUID)
    return None


def _remove_probes(link: Link) -> None:
    for probe in filter(None, map(_probe_on, link)):
        with suppress(libvirt().libvirtError):  # it has just ended
            probe.destroy()


def _probe_xml(like: Element) -> str:
    """The guest's kind of machine, which both hosts have, with next to nothing in it."""
    root, original = etree.Element("domain", type=like.get("type", "")), clone(like)
    add(root, "name", PROBE_NAME)
    add(root, "uuid", _PROBE_UUID)
    add(root, "memory", 256 if like.xpath("os/type[starts-with(@arch, 'ppc')]") else 16, unit="MiB")
    add(root, "os").extend(original.findall("os/type"))
    if like.xpath("self::*[@type='kvm']/os/type[@arch='aarch64']"):  # KVM has no other CPU there
        add(root, "cpu", mode="host-passthrough")
    devices = add(root, "devices")
    devices.extend(original.findall("devices/emulator"))
    add(devices, "controller", type="usb", model="none")
    add(devices, "memballoon", model="none")
    return etree.tostring(root, encoding="unicode")
