"""Values, names and counts as a report writes them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from fedopt.errors import FlagError, did_you_mean

NOTHING = "–"
_MOST_LISTED = 5
_LONGEST_SLUG = 80


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def shown(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "unset"}[value]
    if isinstance(value, list):
        return ",".join(map(shown, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def brief(value: Any) -> str:
    """A setting, with 10^-1.5 as 0.0316."""
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else shown(value)


def assignments(settings: Mapping[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={shown(settings[name])}" for name in names if name in settings)


def with_note(name: str, note: str) -> str:
    return f"{name} ({note})" if note else name


def listed(names: Iterable[object]) -> str:
    words = [str(name) for name in names]
    rest = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def in_a_sentence(names: Sequence[str], word: str) -> str:
    """As in `A, B or C`."""
    if not 1 < len(names) <= _MOST_LISTED:
        return listed(names)
    return f"{listed(names[:-1])} {word} {names[-1]}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def unknown_name(flag: str, name: str, known: Collection[str], what: str) -> FlagError:
    """The error for a flag that names a method, metric or setting that no run has."""
    hint = did_you_mean(name, known)
    if known and not hint:
        hint = f" There are {listed(known)}."
    return FlagError(flag, f"names {name!r}, but no run has that {what}.{hint}")


def one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def slug(name: str) -> str:
    """The name as part of a file's name."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:_LONGEST_SLUG] or "task"


def natural_order(text: str) -> list[tuple[float, str]]:
    """A key by which mu=2 comes before mu=10."""
    pieces = re.split(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)", text)
    return [(float(piece), "") if i % 2 else (0, piece) for i, piece in enumerate(pieces)]
