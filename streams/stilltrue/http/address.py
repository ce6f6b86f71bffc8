"""Parses the address that the API listens on, and the `Host` header."""

import re
import socket
from ipaddress import ip_address
from typing import NamedTuple

from ..errors import BadSettings
from ..settings import variable

OFF = "off"

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?").fullmatch


class Address(NamedTuple):
    """A host and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, setting: str) -> "Address":
        """Parse `host:port` or `[ipv6]:port`, or raise `BadSettings`."""
        match = _HOST_AND_PORT(setting)
        if not match or not 0 < int(match[3] or 0) < 65_536:
            raise BadSettings(f"{variable('http')} must be host:port, or `{OFF}`.")
        return cls(match[1] or match[2], int(match[3]))

    def socket(self) -> socket.socket:
        """Return a socket that can be bound to this address, and is not yet."""
        listener = socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        return listener

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def host_in(header: str) -> str:
    """Return the host of a `Host` header in lower case, or "" if the header is malformed."""
    match = _HOST_AND_PORT(header)
    return (match[1] or match[2]).lower() if match else ""


def is_loopback(host: str) -> bool:
    """Return whether a host is `localhost` or a loopback address."""
    return host == "localhost" or (is_ip_address(host) and ip_address(host).is_loopback)


def is_ip_address(host: str) -> bool:
    """Return whether a host is an IP address rather than a name."""
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
