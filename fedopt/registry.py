"""Components by name: ours, found in their package, and those that users add."""

import dataclasses
import importlib
import inspect
import logging
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from fedopt.errors import InputError, SettingError, did_you_mean
from fedopt.settings import Settings, settings_of

_log = logging.getLogger(__name__)

Component = TypeVar("Component", bound=Settings)
Class = TypeVar("Class", bound=type)


def import_modules_of(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def _check_types(cls: type) -> None:
    for name, member in vars(cls).items():
        if isinstance(member, dataclasses.Field) and name not in inspect.get_annotations(cls):
            kind = (
                "float"
                if member.default in (None, dataclasses.MISSING)
                else type(member.default).__name__
            )
            raise InputError(
                f"The setting {cls.__name__}.{name} has no type. "
                f"Write `{name}: {kind} = setting(...)`."
            )


def summary_of(documented: Any) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join((inspect.getdoc(documented) or "").split("\n\n")[0].split())


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("fedopt.")


def _source_of(cls: type) -> Path | str:
    """The file that defines a class or, in a notebook, its module's name."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file).resolve() if file else cls.__module__


def _supersedes(cls: type, earlier: type) -> bool:
    """Whether a notebook cell has run again, or a file was edited or loaded in a second way."""
    source = _source_of(cls)
    neighbour = getattr(sys.modules.get(cls.__module__), earlier.__name__, None)
    shares_file = (
        isinstance(source, Path) and neighbour is earlier and cls.__name__ != earlier.__name__
    )
    return source == _source_of(earlier) and not shares_file


class Registry(Generic[Component]):
    """The classes of one kind of component. A new module in `package` needs no other mention."""

    def __init__(self, kind: str, base: type, package: str) -> None:
        self.kind = kind
        self.base = base
        self._package = package
        self._classes: dict[str, type[Component]] = {}
        self._searched = False

    def register(self, name: str) -> Callable[[Class], Class]:
        """A class decorator that gives the class a name, and so flags."""
        if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise InputError(
                f"{name!r} cannot name the {self.kind}, as it becomes part of flags: "
                'use lower-case letters, digits and "_", as in register("my_name").'
            )

        def add(cls: Class) -> Class:
            self._check(name, cls)
            if "__dataclass_fields__" not in vars(cls):
                _check_types(cls)
                dataclasses.dataclass(frozen=True)(cls)
            settings_of(cls)
            self._classes[name] = cls
            return cls

        return add

    def _check(self, name: str, cls: type) -> None:
        what = f"The {self.kind} {name!r} ({getattr(cls, '__name__', cls)})"
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise InputError(f"{what} must derive from {self._package}.{self.base.__name__}.")
        if missing := sorted(getattr(cls, "__abstractmethods__", ())):
            raise InputError(f"{what} lacks the method {' and '.join(missing)}.")
        is_ours = cls.__module__.startswith(f"{self._package}.")
        earlier = (self._classes if is_ours else self._all()).get(name)
        if earlier is None or _supersedes(cls, earlier):
            return
        if is_built_in(earlier):
            _log.warning("%s hides the built-in one of that name. Rename it to have both.", what)
            return
        owner = f"{earlier.__name__} in {_source_of(earlier)}"
        raise InputError(f"{what} takes a name that {owner} has. Choose another.")

    def _all(self) -> dict[str, type[Component]]:
        if not self._searched:
            import_modules_of(self._package)
            self._searched = True
        return self._classes

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._all()))

    def __getitem__(self, name: str) -> type[Component]:
        if name not in self._all():
            raise InputError(
                f"There is no {self.kind} {name!r}.{did_you_mean(str(name), self)} "
                f"Choose from {', '.join(self)}."
            )
        return self._classes[name]

    def names(self) -> list[str]:
        """Every registered name, sorted."""
        return list(self)

    def name_of(self, component: Component) -> str:
        """The registered name of a component's class, else the class's own in lower case."""
        names = (name for name, cls in self._all().items() if cls is type(component))
        return next(names, type(component).__name__.lower())

    def get(self, name: str, /, **arguments: Any) -> Component:
        """Makes the component of this name."""
        cls = self[name]
        known = settings_of(cls)
        for argument in arguments.keys() - known.keys():
            hint = did_you_mean(argument, known)
            raise SettingError(argument, f"is not an argument of the {self.kind} {name}.{hint}")
        return cls(**arguments)
