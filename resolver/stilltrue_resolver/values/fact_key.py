"""The fact key: where a record's metadata names its fact."""

import re
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any

import msgspec

from ..errors import Refused
from .ids import digest, normalize

NAMESPACES_FACT = "stilltrue/langgraph-namespaces"  # the client's own notes, which no list shows

_POINTER = re.compile(r"(?:/(?:[^~/]|~[01])*)*").fullmatch


_INDEX = re.compile(r"0|[1-9][0-9]{0,8}").fullmatch


class FactKey:
    """A name, a JSON pointer, or a list of these for a fact value with several parts."""

    def __init__(self, spec: str | list[str]) -> None:
        self.spec = spec
        self._is_list = isinstance(spec, list)
        self._paths = [_path(part) for part in (spec if isinstance(spec, list) else [spec])]
        if not self._paths:
            raise Refused("`fact_key` is an empty list.")
        plain = not self._is_list and len(self._paths[0]) == 1
        self._name = self._paths[0][0] if plain else None
        self._fact_of_text: Callable[[str], bytes] = self.fact

    @classmethod
    def from_setting(cls, text: str) -> "FactKey":
        """Parse a name or a pointer, or several as a JSON list or with commas between."""
        if text.lstrip().startswith("["):
            try:
                return cls(msgspec.json.decode(text, type=list[str]))
            except msgspec.DecodeError:
                raise Refused(
                    "The fact key starts like a JSON list of names, but is none."
                ) from None
        parts = [part.strip() for part in text.split(",")]
        return cls(parts if len(parts) > 1 else parts[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FactKey) and str(self) == str(other)

    def __str__(self) -> str:
        pointers = [
            "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in path)
            for path in self._paths
        ]
        return msgspec.json.encode(pointers).decode() if self._is_list else pointers[0]

    def value(self, metadata: dict[str, Any] | None) -> Any:
        """Return what stands under this key in some metadata."""
        if not metadata:
            return None
        if self._name is not None:
            return metadata.get(self._name)
        values = [_follow(metadata, path) for path in self._paths]
        return values if self._is_list else values[0]

    def fact_in(self, metadata: dict[str, Any] | None) -> bytes:
        """Return the name of the row for the fact that some metadata names, or b""."""
        value = metadata.get(self._name) if metadata and self._name else self.value(metadata)
        return self._fact_of_text(value) if type(value) is str else self.fact(value)

    def for_one_batch(self) -> "FactKey":
        """Return a copy that hashes each fact value once. Keep it no longer than the messages."""
        other = copy(self)
        other._fact_of_text = cache(self.fact)
        return other

    def fact(self, value: Any) -> bytes:
        """Return the name of the row for a fact value, or b"" if it is no identity."""
        if not self._is_list:
            key = normalize(value)
            return b"f" + digest(key.encode()) if key else b""
        keys = [normalize(part).encode() for part in value] if isinstance(value, list) else []
        complete = len(keys) == len(self._paths) and all(keys)
        return b"f" + digest(b"\xff".join(keys)) if complete else b""

    def placed(self, value: Any, metadata: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of `metadata` that has this fact value. Refuse one that is no identity."""
        if not self.fact(value) or not all(self._paths):
            shape = f"a list of {len(self._paths)} values" if self._is_list else "one value"
            raise Refused(f"The fact key {self} needs {shape}: strings, integers or booleans.")
        return self.put(value, metadata)

    def put(self, value: Any, metadata: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of `metadata` that has this value, whatever it is, under this key."""
        for path, part in zip(self._paths, value if self._is_list else [value], strict=True):
            metadata = _set(metadata, path, part)
        return metadata


def _path(spec: str) -> list[str]:
    """Return the steps of a name or a JSON pointer."""
    if spec and not spec.startswith("/"):
        return [spec]
    if not _POINTER(spec):
        raise Refused("`fact_key` is not a JSON pointer: write `~` as `~0`.")
    return [step.replace("~1", "/").replace("~0", "~") for step in spec.split("/")[1:]]


def _follow(value: Any, path: list[str]) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and _INDEX(step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def _set(container: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    container = container if isinstance(container, dict) else {}
    return {**container, path[0]: _set(container.get(path[0]), path[1:], value)}
