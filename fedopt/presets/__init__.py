"""Named sets of defaults, which other flags override."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fedopt.registry import import_modules_of


class Preset(NamedTuple):
    description: str
    flags: Mapping[str, Any]


_presets: dict[str, Preset] = {}


def add(name: str, description: str, flags: Mapping[str, Any]) -> None:
    _presets[name] = Preset(description, flags)


def available() -> Mapping[str, Preset]:
    import_modules_of(__name__)
    return dict(sorted(_presets.items()))
