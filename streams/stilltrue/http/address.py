"""Where the API listens."""

import re
from ipaddress import ip_address
from typing import NamedTuple

from ..errors import BadSettings
from ..settings import variable

OFF = "off"

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?").fullmatch


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, setting: str) -> "Address":
        found = _HOST_AND_PORT(setting)
        if not found or not 0 < int(found[3] or 0) < 65_536:
            raise BadSettings(f"{variable('http')} must be host:port, or `{OFF}`.")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def host_in(header: str) -> str:
    found = _HOST_AND_PORT(header)
    return (found[1] or found[2]).lower() if found else ""


def is_loopback(host: str) -> bool:
    return host == "localhost" or (is_literal(host) and ip_address(host).is_loopback)


def is_literal(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
