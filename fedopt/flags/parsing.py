"""Reads a command line with absl, on flags of its own: the global `FLAGS` is never touched."""

from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags as absl_flags

from fedopt import plugins
from fedopt.errors import InputError
from fedopt.flags.general import Starting
from fedopt.flags.resolve import unknown_flag
from fedopt.flags.sections import FlagGroup
from fedopt.flags.table import Flag, flag_table, group_flags
from fedopt.settings import Settings


def parse(
    arguments: Sequence[str], table: Mapping[str, Flag], *, known_only: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, by name, and the arguments that are no flags."""
    values = absl_flags.FlagValues()
    for name, flag in table.items():
        define = {bool: absl_flags.DEFINE_bool, tuple: absl_flags.DEFINE_multi_string}
        define.get(flag.spec.kind, absl_flags.DEFINE_string)(  # type: ignore[operator]
            name, None, name, flag_values=values, module_name=__name__
        )
    try:
        _, *positional = values(["fedopt", *arguments], known_only=known_only)
    except absl_flags.UnrecognizedFlagError as error:
        raise unknown_flag(error.flagname, table) from None
    except absl_flags.Error as error:
        raise InputError(f"{error}.") from None
    given = {}
    for name, flag in table.items():
        if values[name].present:
            value = values[name].value
            given[name] = flag.spec.parse(value) if isinstance(value, str) else value
    return given, positional


def flags_of(settings: type[Settings]) -> dict[str, Flag]:
    """The flags of a command's own settings."""
    return group_flags(FlagGroup("command", "Flags", settings))


def load_plugins(arguments: Sequence[str]) -> None:
    """Loads the plug-ins that the arguments name, so that their flags exist."""
    named, _ = parse(arguments, {"plugin": flag_table()["plugin"]}, known_only=True)
    plugins.load(named.get("plugin", ()))


def parse_run(arguments: Sequence[str]) -> dict[str, Any]:
    """The flags of one run."""
    load_plugins(arguments)
    given, positional = parse(arguments, flags_of(Starting) | flag_table())
    if positional:
        raise InputError(
            f"{positional[0]!r} is not a flag. Write --name=value, and for a switch "
            "--name, --noname or --name=false."
        )
    return given
