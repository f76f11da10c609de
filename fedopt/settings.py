"""Dataclass fields that carry their own help and range checks, and so can become flags."""

import dataclasses
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fedopt.errors import InputError, SettingError, did_you_mean


class _Required:
    def __repr__(self) -> str:
        return "required"


REQUIRED: Any = _Required()
"""The default of a setting that must be given."""

Role = Literal["seed", "scenario", "method", "tuning", "ignored"]
"""What a report makes of runs that differ in a flag: repeats of one setting, separate tables,
separate rows, rivals of which the best is shown, or the same run."""

_BOUNDS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}
_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    tuple: "a list of texts",
}
_LARGEST_WHOLE_NUMBER = 2**63 - 1


def setting(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    flag: str | None = None,
    role: Role | None = None,
) -> Any:
    """Declares a field of a component, with its default, help and allowed range.

    The annotation gives the type: `bool`, `int`, `float`, `str`, a `Literal` of strings or
    `tuple[str, ...]`, each optionally `| None`. `flag` replaces the generated flag name.

    `role` says how reports and halving treat runs that differ in this setting. By default it is
    "scenario" for a task or a partition, and "tuning" for any other component.
    """
    if role not in (None, *typing.get_args(Role)):
        roles = ", ".join(typing.get_args(Role))
        raise SettingError("role", f"must be one of {roles}, not {role!r}.")
    limits = zip(_BOUNDS, (at_least, above, at_most, below), strict=True)
    bounds = tuple((words, limit) for words, limit in limits if limit is not None)
    metadata = {"help": help, "bounds": bounds, "flag": flag, "role": role}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Setting:
    """What is known of one field."""

    name: str
    kind: type
    default: Any
    help: str = ""
    optional: bool = False
    choices: tuple[str, ...] = ()
    bounds: tuple[tuple[str, float], ...] = ()
    flag: str | None = None
    role: Role | None = None

    def check(self, value: Any) -> Any:
        """The value in this setting's own type, or a `SettingError`."""
        if value is REQUIRED:
            raise SettingError(self.name, "is required.")
        if value is None and self.optional:
            return None
        converted = _convert(value, self.kind)
        if converted is None:
            raise SettingError(self.name, f"must be {_NOUNS[self.kind]}, not {_brief(value)}.")
        if self.choices and converted not in self.choices:
            hint = did_you_mean(converted, self.choices)
            listed = ", ".join(self.choices)
            raise SettingError(self.name, f"must be one of {listed}, not {value!r}.{hint}")
        if not all(_BOUNDS[words](converted, limit) for words, limit in self.bounds):
            raise SettingError(self.name, f"must be {self.allowed_range}, not {value!r}.")
        return converted

    def parse(self, text: str) -> Any:
        """Reads a number from a command line. What is no number is left for `check` to refuse."""
        if text == "" and self.optional and self.kind is not str:
            return None
        for number in {int: (int, float), float: (float,)}.get(self.kind, ()):
            try:
                return number(text)
            except ValueError:
                continue
        return text

    @property
    def allowed_range(self) -> str:
        return " and ".join(f"{words} {limit}" for words, limit in self.bounds)


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 100 and "\n" not in text else f"a {type(value).__name__}"


def _convert(value: Any, kind: type) -> Any:
    """`value` as a `kind`, or None where that would change its meaning."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    if kind is bool or isinstance(value, bool):
        return value if kind is bool and isinstance(value, bool) else None
    if kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        texts = tuple(_convert(item, str) for item in items)
        return None if None in texts else texts
    if kind is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if isinstance(value, int) and abs(value) > _LARGEST_WHOLE_NUMBER:
        return None
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        return None
    return kind(value) if kind is float or kind(value) == value else None


def _describe(owner: type, field: dataclasses.Field, annotation: Any) -> Setting:
    optional = False
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        others = [arg for arg in typing.get_args(annotation) if arg is not types.NoneType]
        if len(others) == 1:
            annotation, optional = others[0], True
    kind, choices = typing.get_origin(annotation) or annotation, ()
    if kind is Literal:
        kind, choices = str, typing.get_args(annotation)
    if kind not in _NOUNS:
        raise InputError(
            f"{owner.__name__}.{field.name} is a {annotation}, which cannot be a flag. "
            "Use bool, int, float, str, a Literal of strings or tuple[str, ...]."
        )
    default = REQUIRED if field.default is dataclasses.MISSING else field.default
    return Setting(field.name, kind, default, optional=optional, choices=choices, **field.metadata)


_described: dict[type, Mapping[str, Setting]] = {}


def settings_of(cls: type) -> Mapping[str, Setting]:
    """The settings of a dataclass, by field name."""
    if cls not in _described:
        hints, fields = typing.get_type_hints(cls), dataclasses.fields(cls)
        _described[cls] = {field.name: _describe(cls, field, hints[field.name]) for field in fields}
    return _described[cls]


@dataclass(frozen=True)
class Settings:
    """A frozen dataclass whose fields are checked when it is made."""

    def __post_init__(self) -> None:
        for name, spec in settings_of(type(self)).items():
            object.__setattr__(self, name, spec.check(getattr(self, name)))
        self.validate()

    def validate(self) -> None:
        """Raises `SettingError` if the fields do not fit together."""
