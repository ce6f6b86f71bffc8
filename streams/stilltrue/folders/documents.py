"""Finds and reads the documents in a folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..errors import BadSettings

TEXT_FILES = ("*.md", "*.markdown", "*.mdx", "*.rst", "*.txt")

_LARGEST = 5_000_000  # bytes; the parts of a larger document might not fit one message
_HIDDEN = (".", "~$")  # the second starts the lock files of Word and Excel
_PATH_FIELDS = ("file_path", "source")  # where LlamaIndex's and LangChain's loaders name the file


class Folder:
    """A folder's documents. A path is relative to the folder, with `/` between its parts."""

    def __init__(
        self, root: str | os.PathLike[str], include: Sequence[str], exclude: Sequence[str]
    ) -> None:
        self.root = Path(root).expanduser().resolve()
        self._include, self._exclude = _patterns(include), _patterns(exclude)
        self._excluded_folders = [f"{pattern}/*" for pattern in self._exclude]
        self.ignored: list[str] = []  # visible files that are not documents
        self.unlisted: dict[str, str] = {}  # why each subfolder could not be listed

    def paths(self) -> list[str]:
        """Return the documents' paths, in order. Raise if the folder itself cannot be listed."""
        paths = sorted(self._walk(""))
        if error := self.unlisted.get(""):
            raise BadSettings(f"The folder {self.root} cannot be read: {error}.")
        self.ignored.sort()
        return paths

    def old_path(self, metadata: Mapping[str, Any]) -> str | None:
        """Return the file that a library's loader made a chunk from, if it is in this folder.

        The file may be gone by now. A loader's relative path starts at the working directory.
        """
        for name in map(metadata.get, _PATH_FIELDS):
            if isinstance(name, str) and "://" not in name and "\0" not in name:
                file = Path(os.path.realpath(Path(name).parent), Path(name).name)
                if file.is_relative_to(self.root):
                    return file.relative_to(self.root).as_posix()
        return None

    def _walk(self, subfolder: str) -> Iterator[str]:
        try:
            entries = list(os.scandir(self.root / subfolder))
        except OSError as error:
            self.unlisted[subfolder] = error.strerror or str(error)
            return
        for entry in entries:
            path = subfolder + entry.name
            if entry.name.startswith(_HIDDEN) or self._is_excluded(path):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{path}/")
            elif self.is_document(path) and self._is_own_file(entry):
                yield path
            else:
                self.ignored.append(path)

    def is_document(self, path: str) -> bool:
        """Return whether a file with this path would be read."""
        is_hidden = any(part.startswith(_HIDDEN) for part in path.split("/"))
        return _matches(path, self._include) and not is_hidden and not self._is_excluded(path)

    def _is_excluded(self, path: str) -> bool:
        """Return whether the path, or a folder that it lies in, is excluded."""
        return _matches(path, self._exclude) or _matches(path, self._excluded_folders)

    def _is_own_file(self, entry: os.DirEntry[str]) -> bool:
        """Return whether it is a plain file in the folder. A link may lead to private files."""
        if not entry.is_symlink():
            return entry.is_file()
        target = Path(os.path.realpath(entry))
        return target.is_relative_to(self.root) and target.is_file()


def read_text(file: Path) -> str:
    """Read a UTF-8 file. Raise `ValueError` if it is not text, or is too large."""
    if file.stat().st_size > _LARGEST:
        raise ValueError(f"it has over {_LARGEST:,} bytes")
    if "\0" in (text := file.read_text("utf-8-sig")):
        raise ValueError("it is not UTF-8 text")
    return text


def _patterns(patterns: Sequence[str]) -> list[str]:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return [pattern.lower().replace("**/", "").strip("/") for pattern in listed]


def _matches(path: str, patterns: list[str]) -> bool:
    """Return whether a pattern fits the end of the path, so that it applies at any depth."""
    return any(fnmatchcase(f"/{path.lower()}", f"*/{pattern}") for pattern in patterns)
