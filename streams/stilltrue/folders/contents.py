"""What a store holds of one folder, as a sync finds it when it starts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from ..client.adapters.fields import SOURCE, TENANT
from .stores import Stored

FOLDER = "stilltrue_folder"  # the metadata field that names the folder which a chunk belongs to

OldPath = Callable[[Mapping[str, Any]], str | None]


class Stamp(Struct, gc=False):
    """The edition and part that a stored chunk says it is from."""

    id: str
    version: str
    part: str


_decode_stamp = msgspec.json.Decoder(Stamp).decode


class Contents:
    """The chunks of the folder `name` in a store, with those that were stored in other ways."""

    def __init__(self, stored: Iterable[Stored], name: str, old_path: OldPath) -> None:
        self.synced: dict[str, dict[str, Stamp]] = defaultdict(dict)  # by path, and then by id
        self.old: dict[str, list[Any]] = defaultdict(list)  # the other ids, by path
        self.by_part: dict[str, str] = {}  # the id of any one chunk with this text
        for id, metadata in stored:
            if metadata.get(FOLDER) == name:
                stamp = _decode_stamp(metadata[SOURCE])
                self.synced[stamp.id.removeprefix(f"{name}/")][str(id)] = stamp
                self.by_part[stamp.part] = str(id)
            elif FOLDER not in metadata and TENANT not in metadata and (path := old_path(metadata)):
                self.old[path].append(id)

    def ids(self, path: str) -> list[Any]:
        """Return the ids of all chunks of a document."""
        return [*self.synced.get(path, ()), *self.old.get(path, ())]
