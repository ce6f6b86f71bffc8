"""Computes the fingerprint of an answer function, which is the same in every process.

A function counts by its bytecode, the values that it can see, and the program's other functions and
methods that it names. Three things do not count: what the code itself changes, such as a counter;
records, which must reach the answer through `use`; and the inside of a library's client.
"""

import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple
from uuid import UUID

from .bytecode import Change, analyze
from .digests import digest

_CONSTANTS = (str, bytes, int, float, complex, range, Enum, Decimal, UUID, PurePath)
_DATES = (date, time, timedelta)
_LIBRARIES = (
    "<frozen ",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[2]}/",
)
_CONSTRUCTORS = ("__init__", "__post_init__")
_SETTINGS = re.compile("Template|Namespace")  # library classes that count, as Pydantic models do
_PYDANTIC = "__pydantic_validator__"
_ID_FIELDS = ("id", "id_", "ids")
_LARGEST_SETTING = 256  # entries; a longer list or dict is a store


class _Variable(NamedTuple):
    """A described value, which counts unless the code changes one of these places."""

    places: set[Any]  # a variable's name, an object's id, or an object's id and an attribute
    value: Any


def fingerprint(answer: Any) -> str:
    """Return a hash that changes when the function's code or constants do."""
    return _Fingerprinter(answer).digest


def is_independent(inner: Any, outer: Any) -> bool:
    """Return whether `outer` neither made the function `inner` nor changes what it reads."""
    nested, around = _Fingerprinter(inner), _Fingerprinter(outer)
    function = inspect.unwrap(inner)
    is_known = around.reaches(getattr(function, "__self__", function))
    return is_known and nested.names.isdisjoint(around.changed_names - nested.changed_names)


class _Fingerprinter:
    """Describes a callable, and all the code and constants that it reaches."""

    def __init__(self, answer: Any) -> None:
        self._functions: list[FunctionType] = []
        self._objects: list[tuple[Any, set[str]]] = []  # each with the attributes already seen
        self._containers: set[int] = set()  # the ids of those being described, to end a cycle
        self._attributes = {"__call__"}  # that the code reads, of any object
        self.names: set[str] = set()  # of all that the code reads
        self.changed_names: set[str] = set()  # of all that it changes, in whichever object
        self._changed: set[Any] = set()  # the places that it is known to change
        self._arguments: dict[int, list[tuple[str, Any]]] = {}  # from `partial`, by function id
        function = inspect.unwrap(answer)
        while isinstance(function, partial):
            function = inspect.unwrap(function.func)
        self._package = _package(function)
        self._parts: list[Any] = []
        self._parts.append(self._describe(answer))
        # Describing an attribute may reach more code, so repeat until done.
        while unread := [pair for pair in self._objects if not self._attributes <= pair[1]]:
            for owner, seen in unread:
                names = sorted(self._attributes - seen)
                seen.update(names)
                self._parts += [self._member(owner, *pair) for pair in _attributes(owner, names)]
        for described in self._functions:
            self._note_changes(described)
        bytecode = [analyze(function.__code__).digest for function in self._functions]
        self.digest = digest([self._without_changed(self._parts), bytecode])

    def reaches(self, value: Any) -> bool:
        """Return whether this very function or object was described."""
        return any(value is known for known in (*self._functions, *(o for o, _ in self._objects)))

    def _without_changed(self, part: Any) -> Any:
        if isinstance(part, _Variable):
            return self._without_changed(part.value)
        if not isinstance(part, list):
            return part
        return [
            self._without_changed(item)
            for item in part
            if not (isinstance(item, _Variable) and item.places & self._changed)
        ]

    def _variable(self, value: Any, name: str, *owners: Any) -> _Variable:
        self.names.add(name)
        places: list[Any] = [(id(owner), name) for owner in owners] or [name]
        return _Variable({id(value), *places}, [name, self._describe(value)])

    def _member(self, owner: Any, name: str, value: Any) -> _Variable:
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        return self._variable(value, name, owner, *classes)

    def _note_changes(self, function: FunctionType) -> None:
        """Note the places that a function changes. One that cannot be told still counts."""
        if function.__name__ in _CONSTRUCTORS or not self._is_own_function(function):
            return
        code = analyze(function.__code__)
        self._changed |= code.rebound
        self.changed_names |= code.rebound | {change.path[-1] for change in code.changes}
        variables = [*_variables(function), *self._arguments.get(id(function), ())]
        for change in code.changes:
            root, *names = change.path
            values = [value for name, value in variables if name == root]
            values = values or self._receivers(function, change)
            assigned = None if change.kind == "mutate" else names.pop()
            for name in names:
                values = [part for value in values for part in _parts_named(value, name)]
            for value in values:
                owners = (value, getattr(value, "__dict__", value))
                self._changed |= {(id(o), assigned) for o in owners} if assigned else {id(value)}

    def _receivers(self, method: FunctionType, change: Change) -> list[Any]:
        """Return the objects that a method's `self` stands for in a change, where that is clear."""
        if change.path[0] not in method.__code__.co_varnames[:1]:
            return []
        kind = method.__qualname__.rpartition(".")[0]
        objects = [value for value, _ in self._objects if kind in _class_names(value)]
        # Where there may be several, a setter could be called on any one and not on the others.
        return [] if change.kind == "assign" and len(objects) > 1 else objects

    def _is_own_function(self, function: FunctionType) -> bool:
        return self._is_own(function.__code__.co_filename, function.__module__)

    def _describe(self, value: Any) -> Any:
        """Return a JSON value that stands for `value`, and note what else it reaches."""
        if value is None or isinstance(value, _CONSTANTS + _DATES):
            return repr(value)
        if isinstance(value, tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, frozenset):  # its order differs between processes
            return sorted(digest(self._describe(item)) for item in value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self._describe((value.__func__, value.__self__))
        if isinstance(value, cached_property):
            return self._describe(value.func)
        if isinstance(value, staticmethod | classmethod):
            return self._describe(value.__func__)
        if isinstance(value, property):
            return self._describe(value.fget)
        if isinstance(value, partial):
            code = getattr(value.func, "__code__", None)
            names = code.co_varnames[inspect.ismethod(value.func) :] if code else ()
            arguments = [
                *zip(chain(names, repeat("")), value.args, strict=False),
                *value.keywords.items(),
            ]
            function = getattr(value.func, "__func__", value.func)
            self._arguments.setdefault(id(function), []).extend(arguments)
            return [self._describe(value.func), *(self._variable(v, n) for n, v in arguments)]
        if isinstance(value, list | dict):
            return self._container(value)
        if inspect.isbuiltin(value):
            return value.__qualname__
        if callable(value) and (wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return self._describe(wrapped)
        return self._object(value)

    def _container(self, value: list[Any] | dict[Any, Any]) -> list[Any]:
        """Describe the entries of a list or dict, apart from those that hold records."""
        if len(value) > _LARGEST_SETTING or id(value) in self._containers or _is_record(value):
            return []
        self._containers.add(id(value))
        entries = list(value.items() if isinstance(value, dict) else enumerate(value))
        described = [
            self._variable(
                item, key if isinstance(key, str) else digest(self._describe(key)), value
            )
            for key, item in entries
            if not _holds_records(item)
        ]
        self._containers.remove(id(value))
        return described

    def _object(self, value: Any) -> Any:
        """Describe an object. Of the program's own, only the attributes that code reads count."""
        kind = value if isinstance(value, type) else type(value)
        module = value if isinstance(value, ModuleType) else sys.modules.get(kind.__module__)
        if module is None or self._is_own(vars(module).get("__file__"), module.__name__):
            if not self.reaches(value):
                self._objects.append((value, set()))
                if value is kind:
                    constructors = (inspect.getattr_static(kind, n, None) for n in _CONSTRUCTORS)
                    self._parts.append(self._describe(tuple(constructors)))
        elif value is not kind and (_SETTINGS.search(kind.__name__) or hasattr(kind, _PYDANTIC)):
            fields = getattr(value, "__dict__", {})
            state = {
                (id(fields), name)
                for name, field in fields.items()
                if name.startswith("_") or (type(field) is int and _is_changed_by(kind, name))
            }
            return [
                kind.__qualname__,
                *(f for f in self._container(fields) if not f.places & state),
            ]
        return kind.__qualname__

    def _function(self, function: FunctionType) -> Any:
        if function in self._functions:
            return self._functions.index(function)
        self._functions.append(function)
        if not self._is_own_function(function):
            # A library's decorator holds the program's function in its closure.
            wrapped = tuple(value for _, value in _closure(function) if inspect.isfunction(value))
            return [function.__qualname__, self._describe(wrapped)]
        code = analyze(function.__code__)
        self._attributes |= code.attributes
        self._parts += [self._variable(value, name) for name, value in _variables(function)]
        return code.digest

    def _is_own(self, file: str | None, module: str | None) -> bool:
        """Return whether a module is the program's own, which may be installed as a package."""
        package = (module or "").partition(".")[0]
        if package == self._package or package == "__main__":
            return True
        return file is not None and not file.startswith(_LIBRARIES)


def _package(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _attributes(owner: Any, names: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield the owner's attributes of these names, without running any of its code."""
    declared = {name: v for base in type(owner).__mro__[::-1] for name, v in vars(base).items()}
    stored = vars(owner) if "__dict__" in declared else {}
    for name in names:
        if isinstance(declared.get(name), cached_property):  # the same before and after its use
            yield name, declared[name]
        elif name in declared or name in stored or isinstance(owner, type):
            with suppress(AttributeError):
                value = inspect.getattr_static(owner, name)
                yield name, getattr(owner, name) if inspect.ismemberdescriptor(value) else value


def _variables(function: FunctionType) -> list[tuple[str, Any]]:
    """Return the names and values of a function's closure, globals and defaults."""
    code = function.__code__
    names = sorted(name for name in analyze(code).globals if name in function.__globals__)
    parameters = code.co_varnames[: code.co_argcount]
    return [
        *_closure(function),
        *((name, function.__globals__[name]) for name in names),
        *zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False),
        *(function.__kwdefaults__ or {}).items(),
    ]


def _class_names(value: Any) -> list[str]:
    return [c.__qualname__ for c in (value if isinstance(value, type) else type(value)).__mro__]


def _parts_named(owner: Any, name: str) -> list[Any]:
    """Return the owner's entry or attribute of this name, if it has one."""
    if isinstance(owner, dict):
        return [owner[name]] if name in owner else []
    return [value for _, value in _attributes(owner, [name])]


def _is_record(value: Any) -> bool:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return any(fields.get(name) is not None for name in _ID_FIELDS)


def _holds_records(value: Any) -> bool:
    """Return whether a value is a record, or a list that is empty or has one."""
    if isinstance(value, list | tuple):
        return not value or any(map(_is_record, value[:_LARGEST_SETTING]))
    return _is_record(value) or _is_record(getattr(value, "__dict__", {}).get("node"))  # LlamaIndex


@lru_cache(maxsize=4096)
def _is_changed_by(kind: type, attribute: str) -> bool:
    """Return whether a class changes an attribute after construction, as it does a counter."""
    return any(
        change.path == (*method.__code__.co_varnames[:1], attribute)
        for base in kind.__mro__
        for method in vars(base).values()
        if isinstance(method, FunctionType) and method.__name__ not in _CONSTRUCTORS
        for change in analyze(method.__code__).changes
    )


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            yield name, cell.cell_contents
