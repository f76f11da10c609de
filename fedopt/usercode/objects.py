"""The code behind a function or class that was given from Python.

It is read from memory: a notebook has no file, and a file may be newer than what was imported.
"""

import argparse
import bisect
import contextlib
import dis
import functools
import hashlib
import inspect
import itertools
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from fedopt.usercode.files import Program
from fedopt.usercode.modules import is_local, located

PREFIX = "py"
"""A digest starts with this and Python's version, as it is of bytecode."""

_PLAIN = (types.NoneType, bool, int, float, complex, str, bytes, PurePath, np.generic, np.dtype)
_METHODS_THAT_ADD = {"append", "extend", "add", "update", "setdefault"}


def digest_of(given: Any, with_settings: bool = False) -> str:
    """`with_settings` adds a module's weights, and the options of a library's objects.

    A model needs neither, since it is compared once it is built. A loss's `label_smoothing` does.
    """
    parts = list(_Walk(given, with_settings).parts(given))
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()
    return f"{PREFIX}{sys.version_info.major}.{sys.version_info.minor}-{digest}"


def is_tensor(value: Any) -> bool:
    return hasattr(type(value), "detach") and hasattr(type(value), "requires_grad")


def as_array(tensor: Any) -> np.ndarray:
    """A PyTorch tensor's values."""
    tensor = tensor.detach().cpu().to_dense()
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Those of inner functions too. Constants stand by value, so a docstring shifts nothing."""
    # Layout leaves empty instructions behind, so a jump is given by its target's place.
    real = [one for one in dis.get_instructions(code) if one.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [one.offset for one in real]
    for one in real:
        if isinstance(one.argval, types.CodeType):
            yield from _instructions(one.argval)
        elif one.opcode in dis.hasjrel:
            yield one.opname, bisect.bisect_left(offsets, one.argval)
        else:
            yield one.opname, one.argval


def _is_log(name: str, instructions: list[tuple[str, Any]]) -> bool:
    """Whether the code adds to this variable, which then tells nothing of what the code does."""
    return any(
        value == name
        and (op == "STORE_GLOBAL" or (isinstance(after, str) and after in _METHODS_THAT_ADD))
        for (op, value), (_, after) in itertools.pairwise(instructions)
        if isinstance(value, str)
    )


def _options(value: Any) -> dict[str, Any]:
    """An object's public attributes that hold plain values."""

    def is_plain(part: Any) -> bool:
        if isinstance(part, tuple | list):
            return all(map(is_plain, part))
        return isinstance(part, _PLAIN) or is_tensor(part)

    members = getattr(value, "__dict__", {}).items()
    return {n: part for n, part in members if n[0] != "_" and n != "training" and is_plain(part)}


class _Walk:
    def __init__(self, root: Any, with_settings: bool) -> None:
        self._with_settings = with_settings
        self._package = str(getattr(root, "__module__", "")).partition(".")[0]
        self._seen: dict[int, Any] = {}

    def _is_users(self, module: str | None) -> bool:
        top = str(module).partition(".")[0]
        if top in ("fedopt", "torch") or top in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(str(module)), "__file__", None)
        return file is None or top == self._package or is_local(file)

    def parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield sorted(repr(list(self.parts(item))) for item in value)
        elif isinstance(value, tuple):
            yield [list(self.parts(item)) for item in value]
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield list(self._inside(value))
            if isinstance(value, list | Mapping | np.ndarray):
                del self._seen[id(value)]  # Only a circle must be cut.

    def _inside(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list | Mapping):
            yield from self.parts(tuple(value.items() if isinstance(value, Mapping) else value))
        elif isinstance(value, np.ndarray):
            content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
            yield value.shape, hashlib.sha256(content).hexdigest()
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif isinstance(value, functools.partial):
            yield from self.parts((value.func, value.args, value.keywords))
        elif isinstance(value, types.MethodType):
            yield from self.parts((value.__func__, value.__self__))
        elif isinstance(value, property | functools.cached_property):
            yield from self.parts(value.fget if isinstance(value, property) else value.func)
        elif isinstance(value, type):
            yield from self._class(value)
        elif inspect.isfunction(value) and self._is_users(value.__globals__.get("__name__")):
            yield from self._function(value)
        elif inspect.isroutine(value) or isinstance(value, functools._lru_cache_wrapper):
            yield getattr(value, "__name__", "")
            yield from self.parts(getattr(value, "__wrapped__", None))
        else:
            yield from self._instance(value)

    def _class(self, cls: type) -> Iterator[Any]:
        yield cls.__name__
        if self._is_users(cls.__module__):
            yield from self.parts(cls.__bases__)
            for name, member in vars(cls).items():
                # Of the special members, only methods are the user's.
                if name != "_abc_impl" and (name[:2] != "__" or inspect.isfunction(member)):
                    yield name, list(self.parts(member))

    def _instance(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield from self.parts(kind)
        if hasattr(kind, "state_dict") and hasattr(kind, "modules"):
            yield repr(value), list(self.parts(tuple(map(type, value.modules()))))
            if self._with_settings:
                yield from self.parts((*map(_options, value.modules()), dict(value.state_dict())))
        elif is_tensor(value):
            yield from self.parts(as_array(value))
        elif self._is_users(kind.__module__) or kind in (types.SimpleNamespace, argparse.Namespace):
            yield from self.parts(getattr(value, "__dict__", None))
        elif self._with_settings:
            yield from self.parts(_options(value))

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        code = function.__code__
        instructions = list(_instructions(code))
        yield [(op, list(self.parts(value))) for op, value in instructions]
        yield from self.parts((function.__defaults__, function.__kwdefaults__))
        words = dict.fromkeys(value for _, value in instructions if isinstance(value, str))
        read = {value for op, value in instructions if op in ("LOAD_GLOBAL", "LOAD_NAME")}
        variables = {name: function.__globals__.get(name) for name in words if name in read}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                variables[name] = cell.cell_contents
        for name, value in variables.items():
            if not _is_log(name, instructions):
                yield name, list(self._through_modules(value, words))
        for name in (value for op, value in instructions if op == "IMPORT_NAME"):
            yield [Program(module).digest(module.path, "*") for module in located(name, "")]

    def _through_modules(self, value: Any, words: Mapping[str, None]) -> Iterator[Any]:
        """Of a user's module, the members that the code may name."""
        yield from self.parts(value)
        if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
            for word in filter(vars(value).__contains__, words):
                others = {other: None for other in words if other != word}
                yield word, list(self._through_modules(vars(value)[word], others))
