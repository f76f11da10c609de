"""List the tasks, optimizers, algorithms and other components, with their flags.

usage: fedopt list [KIND [NAME]] [--plugin=FILE]

In a flag's name, P stands for client or server.
"""

import inspect
from collections.abc import Iterable, Sequence

from fedopt import presets
from fedopt.cli.help import command_help, describe, entry, wants_help
from fedopt.errors import InputError, did_you_mean
from fedopt.flags.parsing import load_plugins, parse
from fedopt.flags.sections import CHOICES, Choice
from fedopt.flags.table import Flag, flag_table
from fedopt.registry import summary_of
from fedopt.settings import settings_of


def _plural(kind: str) -> str:
    return f"{kind}es" if kind.endswith("x") else f"{kind.removesuffix('s')}s"


_KINDS = {_plural(choice.registry.kind): choice for choice in CHOICES}
_PRESETS = "presets"


def main(arguments: Sequence[str]) -> int:
    own_flags = {"plugin": flag_table()["plugin"]}
    if wants_help(arguments):
        print(command_help(__doc__, own_flags.values()))
        return 0
    load_plugins(arguments)
    _, words = parse(arguments, own_flags)
    if len(words) > 2:
        raise InputError(f"{words[2]!r} is one word too many. Use: fedopt list [KIND [NAME]]")
    if not words:
        for kind in _KINDS:
            print(f"{kind}:", *_summaries(_KINDS[kind]), "", sep="\n")
        print("`fedopt list KIND` adds the flags, and `fedopt list presets` gives the presets.")
        return 0
    kind = _one_of(_plural(words[0]), [*_KINDS, _PRESETS], "kind")
    known = presets.available() if kind == _PRESETS else _KINDS[kind].registry
    what = "preset" if kind == _PRESETS else _KINDS[kind].registry.kind
    names = [_one_of(words[1], known, what)] if words[1:] else list(known)
    details = (
        _preset(name) if kind == _PRESETS else _details(_KINDS[kind], name) for name in names
    )
    print("\n\n".join(details))
    if kind in ("optimizers", "schedules"):
        print("\nP stands for client or server.")
    return 0


def _one_of(word: str, known: Iterable[str], what: str) -> str:
    if word not in known:
        raise InputError(
            f"There is no {what} {word!r}.{did_you_mean(word, known)} "
            f"Choose from {', '.join(known)}."
        )
    return word


def _summaries(choice: Choice) -> list[str]:
    return [entry(f"  {name}", summary_of(choice.registry[name]), 26) for name in choice.registry]


def _details(choice: Choice, name: str) -> str:
    cls = choice.registry[name]
    lines = [name, *(f"  {line}".rstrip() for line in (inspect.getdoc(cls) or "").splitlines())]
    defaults = getattr(cls, "flag_defaults", None) or getattr(cls, "defaults", {})
    in_run = cls.defaults_in_run("client") if choice.registry.kind == "optimizer" else {}
    for spec in settings_of(cls).values():
        flag = choice.flag_name(name, spec)
        if choice.attribute.startswith("server_"):
            flag = flag.replace("server_", "P_", 1)
        lines.append(describe(Flag(flag, spec, choice), defaults.get(flag, in_run.get(spec.name))))
    for field, value in getattr(cls, "server_defaults", {}).items():
        lines.append(entry("  On the server:", f"--server_{name}_{field}={value}"))
    if defaults:
        lines.append(
            entry("  Its own defaults:", " ".join(f"--{k}={v}" for k, v in defaults.items()))
        )
    return "\n".join(lines)


def _preset(name: str) -> str:
    description, flags = presets.available()[name]
    words = (
        f"--{flag}={item}"
        for flag, value in flags.items()
        for item in (value if isinstance(value, tuple | list) else [value])
    )
    return "\n".join([name, entry("", description, 2), entry("", " ".join(words), 4)])
