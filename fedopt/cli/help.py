"""Help text, made from the flags' own descriptions."""

import inspect
import itertools
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from fedopt.flags.table import Flag
from fedopt.settings import REQUIRED

_INDENT = 36


def wants_help(arguments: Sequence[str]) -> bool:
    return any(word in ("--help", "-h", "-help", "--helpfull", "--helpshort") for word in arguments)


def entry(term: str, text: str, indent: int = _INDENT) -> str:
    """A term, with its text wrapped in a column beside it."""
    width = max(min(shutil.get_terminal_size((100, 0)).columns, 110), indent + 30)
    lines = textwrap.wrap(text, width - indent, break_on_hyphens=False, break_long_words=False)
    head = [term.ljust(indent) + lines.pop(0)] if lines and len(term) < indent - 1 else [term]
    return "\n".join([*head, *(" " * indent + line for line in lines)])


def _shown(default: Any) -> str:
    if default is REQUIRED or default is None or default == ():
        return ""
    return f"={str(default).lower() if isinstance(default, bool) else default}"


def describe(flag: Flag, default: Any = None) -> str:
    spec = flag.spec
    default = spec.default if default is None else default
    notes = [spec.help]
    notes += [f"One of {', '.join(spec.choices)}."] if spec.choices else []
    notes += ["Repeatable."] if spec.kind is tuple else []
    owners = [component for _, component in flag.owners]
    if owners and len(owners) != len(flag.owners[0].choice.registry.names()):
        notes.append(f"For {', '.join(sorted(owners))}.")
    # Such a flag's help names the default that a run gives it.
    elif default is REQUIRED and "by default" not in spec.help:
        notes.append("Required.")
    return entry(f"  --{flag.name}{_shown(default)}", " ".join(notes))


def command_help(
    usage: str | None, flags: Iterable[Flag], first: Sequence[Flag] = (), **defaults: Any
) -> str:
    """A command's docstring, the flags to show `first`, then the others under their titles."""

    def group(title: str, members: Iterable[Flag]) -> str:
        lines = (describe(flag, defaults.get(flag.name)) for flag in members)
        return "\n".join([f"{title}:", *lines])

    parts = [inspect.cleandoc(usage or "")]
    if first:
        parts.append(group("What most runs need", first))
    others = [flag for flag in flags if flag not in first]
    for title, members in itertools.groupby(others, lambda flag: flag.section.title):
        parts.append(group(title, members))
    return "\n\n".join(parts)
