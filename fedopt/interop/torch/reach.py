"""The Python values that a module's `forward` can reach: attributes, globals and closures.

If they are all of plain kinds, and a call changes none, then the next call does as this one did.
"""

import argparse
import dataclasses
import dis
import enum
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fedopt.xp.torch import torch

_CONSTANTS = (
    *(types.NoneType, types.EllipsisType, bool, int, float, str, bytes, slice, range, enum.Enum),
    *(torch.dtype, torch.device),
)
_LIBRARIES = {"torch", "math", "operator", "_operator", "builtins"}
# With these, code can act outside the module, or do what a symbolic trace does not show.
_HIDING = {
    *("print", "open", "breakpoint", "eval", "exec", "globals", "setattr", "id"),
    *("isinstance", "is_tensor", "type", "hasattr", "data", "numpy", "tolist", "item"),
    *("parameters", "named_parameters", "buffers", "named_buffers", "state_dict", "random"),
}
_ABSENT = object()


class Impure(Exception):
    """Why a module is not known to be pure, as words that follow "the module"."""


class _Binding(NamedTuple):
    name: str
    read: Callable[[], Any]
    value: Any
    is_outside: bool


def _is_of_library(thing: Any) -> bool:
    home = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    return (home or "").split(".")[0] in _LIBRARIES


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class Reach:
    """Raises `Impure` on meeting a value that could hide state, such as a generator or a file."""

    def __init__(self, module: Any) -> None:
        self._bindings: list[_Binding] = []
        self._seen: set[int] = set()
        self._names = {"forward", "__call__", "__getattr__"}
        self._classes: list[type] = []
        self._visit("the module", module, False)
        # Methods and class attributes count once some code names them, so `__init__` does not.
        taken: set[tuple[type, str]] = set()
        while fresh := [
            (cls, name)
            for cls in self._classes
            for name in sorted(self._names & vars(cls).keys())
            if (cls, name) not in taken
        ]:
            taken.update(fresh)
            for cls, name in fresh:
                self._bind(name, functools.partial(vars(cls).get, name), True)

    def changed(self) -> str | None:
        """The name of a value that is no longer what it was."""
        for name, read, value, _ in self._bindings:
            now = read()
            if now is not value and not (isinstance(now, _CONSTANTS) and now == value):
                return name
        return None

    def forget_attributes(self) -> None:
        """Keeps only what lies outside the module, and so is shared by all its copies."""
        self._bindings = [binding for binding in self._bindings if binding.is_outside]

    def _bind(self, name: str, read: Callable[[], Any], is_outside: bool) -> None:
        self._bindings.append(_Binding(name, read, value := read(), is_outside))
        self._visit(name, value, is_outside)

    def _bind_all(self, name: str | None, holder: dict, is_outside: bool) -> None:
        self._bind(name or "its attributes", holder.__len__, is_outside)
        for key in holder:
            self._bind(name or key, functools.partial(holder.get, key, _ABSENT), is_outside)

    def _visit(self, name: str, value: Any, is_outside: bool) -> None:
        if isinstance(value, _CONSTANTS) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, torch.Tensor):
            self._bind(name, lambda: value._version, is_outside)
        elif isinstance(value, dict):
            self._bind_all(name, value, is_outside)
        elif isinstance(value, list | tuple | set | frozenset):
            self._bind(name, lambda: hash(tuple(map(id, value))), is_outside)
            for item in value:
                self._visit(name, item, is_outside)
        elif isinstance(value, weakref.ref):  # A recurrent layer has these, to its weights.
            self._visit(name, value(), is_outside)
        elif isinstance(value, types.MethodType):
            self._visit(name, value.__self__, is_outside)
            self._visit(name, value.__func__, True)
        elif isinstance(value, staticmethod | classmethod | property):
            self._visit(name, value.fget if isinstance(value, property) else value.__func__, True)
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._visit(name, part, is_outside)
        elif isinstance(value, type) and issubclass(value, torch.nn.Module):
            self._add_class(value)
        elif isinstance(value, types.ModuleType | types.BuiltinFunctionType | type):
            if not _is_of_library(value):
                raise Impure(f"uses `{name}`")
        elif isinstance(value, types.FunctionType):
            if not _is_of_library(value):
                self._visit_function(value)
        elif _holds_only_attributes(value):
            self._add_class(type(value))
            self._bind_all(None, vars(value), is_outside)
        else:
            raise Impure(f"holds a {type(value).__name__} in `{name}`")

    def _add_class(self, cls: type) -> None:
        own = [base for base in cls.__mro__ if not _is_of_library(base)]
        self._classes += [base for base in own if base not in self._classes]

    def _visit_function(self, function: types.FunctionType) -> None:
        around = function.__globals__
        for code in _codes(function.__code__):
            if hiding := _HIDING.intersection(code.co_names):
                raise Impure(f"uses `{min(hiding)}`")
            if _catches(code):
                raise Impure(f"has a `try` or `with` in `{code.co_name}`")
            self._names.update(code.co_names)
            for step in dis.get_instructions(code):
                if step.opname in ("IMPORT_NAME", "STORE_GLOBAL"):
                    raise Impure(f"imports or sets `{step.argval}`")
                if step.opname == "LOAD_GLOBAL" and step.argval in around:
                    self._bind(step.argval, functools.partial(around.get, step.argval), True)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            self._bind(name, functools.partial(getattr, cell, "cell_contents"), True)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._visit(function.__name__, defaults, True)


def _catches(code: types.CodeType) -> bool:
    """A handler could swallow the error with which a trace refuses to give a value."""
    return any(step.opname == "PUSH_EXC_INFO" for step in dis.get_instructions(code))


def _holds_only_attributes(value: Any) -> bool:
    kinds = (torch.nn.Module, argparse.Namespace, types.SimpleNamespace)
    is_record = dataclasses.is_dataclass(value) and hasattr(value, "__dict__")
    return is_record or isinstance(value, kinds)
