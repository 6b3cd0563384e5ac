"""The network on which a group's hosts reach each other without MPI."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface

from hpctl.errors import UserError
from hpctl.parallel.group import Group

INTERFACE_VARIABLE = "GLOO_SOCKET_IFNAME"
_GET_ADDRESS, _GET_MASK = 0x8915, 0x891B  # Linux's SIOCGIFADDR and SIOCGIFNETMASK


def _interfaces() -> dict[str, str]:
    """Each interface's ``address/mask``."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex() if sys.platform == "linux" else []:
            with suppress(OSError):  # it has no address
                request = struct.pack("256s", name.encode())
                found[name] = "/".join(
                    socket.inet_ntoa(fcntl.ioctl(probe, field, request)[20:24])
                    for field in (_GET_ADDRESS, _GET_MASK)
                )
    return found


def _named_address() -> str | None:
    """What this host's name resolves to, unless that is of no use to another host."""
    try:
        address = socket.gethostbyname(socket.gethostname())
    except OSError:
        return None
    return None if IPv4Address(address).is_loopback else address


def common_network(hosts: Mapping[str, Mapping[str, str]]) -> dict[str, str] | None:
    """By host, its interface on the first network where each has an address of its own."""
    networks: dict[object, dict[str, tuple[str, IPv4Address]]] = {}
    for host, interfaces in hosts.items():
        for name, text in interfaces.items():
            interface = IPv4Interface(text)
            networks.setdefault(interface.network, {}).setdefault(host, (name, interface.ip))
    for members in networks.values():
        if len({address for _, address in members.values()}) == len(hosts):
            return {host: name for host, (name, _) in members.items()}
    return None


def meeting_point(group: Group) -> tuple[str, str | None]:
    """The leader's address, and the interface for Gloo where its own choice would fail.

    Gloo listens where the host's name resolves, which is often a loopback address or nowhere.
    """
    host = socket.gethostname()
    interfaces = _interfaces()
    hosts: Sequence[str] = group.gather(host)
    chosen = os.environ.get(INTERFACE_VARIABLE)
    if len(set(hosts)) == 1:
        return "127.0.0.1", chosen or ("lo0" if sys.platform == "darwin" else "lo")

    def address_on(interface: str) -> str | None:
        return interfaces.get(interface.split(",")[0], "").partition("/")[0] or None

    addresses = group.gather(address_on(chosen) if chosen else _named_address())
    if all(addresses):
        return addresses[0], chosen
    if any(group.gather(chosen)):
        raise UserError(
            f"{INTERFACE_VARIABLE} names no interface with an address on "
            f"{hosts[addresses.index(None)]}. Name one that `ip address` lists there, or unset it."
        )
    common = common_network(dict(group.gather([host, interfaces])))
    if not common:
        raise UserError(
            f"The name of host {hosts[addresses.index(None)]} resolves to no address that others "
            f"can reach. Set {INTERFACE_VARIABLE} to the interface that joins the hosts."
        )
    return group.gather(address_on(common[host]))[0], common[host]
