"""Picks a model's weights by the patterns of flags such as --freeze."""

import fnmatch
import logging
from collections.abc import Collection, Sequence

from fedopt.errors import FlagError, did_you_mean
from fedopt.models.base import Model

_log = logging.getLogger(__name__)

_NAMES_SHOWN = 12


def _listed(names: Collection[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(list(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _group(model: Model, names: Collection[str], pattern: str, flag: str) -> Collection[str]:
    groups = {f":{name}": members for name, members in model.weight_groups(names).items()}
    if pattern not in groups:
        raise FlagError(flag, f"has {pattern!r}, but the groups are {' and '.join(groups)}.")
    return groups[pattern]


def matching(model: Model, names: Collection[str], patterns: Sequence[str], flag: str) -> set[str]:
    """The names that a glob matches, or that a group such as `:head` holds."""
    spellings = {name: name for name in names} | dict(model.tied_weights)
    chosen: set[str] = set()
    for pattern in patterns:
        if pattern.startswith(":"):
            found = _group(model, names, pattern, flag)
        else:
            found = [spellings[name] for name in spellings if fnmatch.fnmatchcase(name, pattern)]
        if not found and pattern == ":batch_norm":
            raise FlagError(flag, "has :batch_norm, but the model has no such layer.")
        if not found and pattern == ":head":
            raise FlagError(
                flag,
                "has :head, but no one layer is clearly the last: other weights act after it or "
                f"beside it. Name the head's weights in this flag. They are {_listed(names)}.",
            )
        if pattern == ":head":
            _log.info("  :head in --%s: %s", flag, _listed(found))
        if not found:
            inside = [name for name in spellings if pattern and pattern in name]
            hint = f" Did you mean '*{pattern}*'?" if inside else did_you_mean(pattern, spellings)
            raise FlagError(
                flag, f"has {pattern!r}, which matches no weight.{hint} They are {_listed(names)}."
            )
        chosen.update(found)
    return chosen
