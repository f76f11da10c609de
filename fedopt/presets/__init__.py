"""Named sets of defaults, which other flags override."""

import logging
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedopt.registry import import_modules_of

_log = logging.getLogger(__name__)


class Preset(NamedTuple):
    description: str
    flags: Mapping[str, Any]


_presets: dict[str, Preset] = {}
_built_in: set[str] = set()


def add(name: str, description: str, flags: Mapping[str, Any]) -> None:
    """A plug-in's preset takes the place of a built-in one of the same name."""
    is_built_in = sys._getframe(1).f_globals["__name__"].startswith(f"{__name__}.")
    if not is_built_in and name in available() and name in _built_in:
        _log.warning("The preset %r hides the built-in one of that name.", name)
    if is_built_in:
        _built_in.add(name)
    _presets[name] = Preset(description, flags)


def available() -> Mapping[str, Preset]:
    import_modules_of(__name__)
    return dict(sorted(_presets.items()))
