"""Reads a grid's tables, and lays the command line's flags over it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

from fedopt import plugins
from fedopt.errors import FlagError, InputError, SettingError, did_you_mean
from fedopt.flags import functions
from fedopt.flags.resolve import checked, unknown_flag
from fedopt.flags.sections import FlagGroup
from fedopt.flags.table import Flag, flag_table
from fedopt.settings import settings_of
from fedopt.sweep import options
from fedopt.sweep.source import Keys, Source

MOST_POINTS = 20_000
_LONGEST_NAME = 60
_TOP_KEYS = ("name", "seeds", "flags", "grid", "methods", *options.GROUPS)
_OF_ONE_RUN = {
    "resume": "is for `fedopt run`. A sweep resumes its runs by itself: drop it.",
    "restart": "is for `fedopt run`. A sweep runs edited code and new settings by itself. To start "
    "all afresh, give the grid another name or --root_output_dir.",
}
# Decimal arithmetic gives the same floats, and so the same run names, on every machine.
# Nine digits are more than a float32 holds, and are what the presets have.
_SCALES: dict[str, Callable[[Decimal], Decimal]] = {
    "log10": lambda power: Context(prec=9).power(10, power),
    "log2": lambda power: 2**power,
    "linear": lambda value: value,
}


@dataclass(frozen=True, eq=False)
class Axis:
    """The values of one flag; a fixed flag has just one."""

    flag: str
    values: list[Any]
    keys: Keys = ()
    """Where it stands in the file; nothing for a flag from the command line."""


Axes = dict[str, Axis]


class Grid:
    """`methods` holds each method's axes. A file without methods has one, named ""."""

    def __init__(self, source: Source, command_line: Mapping[str, Any]) -> None:
        self.source = source
        self._table = flag_table()
        self._check_keys((), source.tables, _TOP_KEYS)
        self.name = self._label(("name",), source.tables.get("name", source.name))
        self._options = self._read_options(command_line)
        self.halving: options.Halving = self._build("halving")
        self.slurm: options.Slurm = self._build("slurm")
        shared = self._read_shared()
        own = {name: self._read(("methods", name)) for name in self._section(("methods",))}
        for name, axes in own.items():
            self._label(("methods", name), name)
            self._refuse_twice([shared["seed"]] if "seeds" in source.tables else [], axes)
        given = self._overrides(command_line, shared)
        self.methods = {name: shared | axes | given for name, axes in (own or {"": {}}).items()}
        written = (axis for axes in (shared, *own.values()) for axis in axes.values())
        self.axes = [*(axis for axis in written if axis.flag not in given), *given.values()]
        """All that the user set, and so expects to count."""
        self._check_size()

    def error(self, axis: Axis, problem: str) -> InputError:
        return self.source.error(axis.keys, problem) if axis.keys else FlagError(axis.flag, problem)

    def option_error(self, flag: str, problem: str) -> InputError:
        return self.error(self._options.get(flag, Axis(flag, [])), problem)

    def given_options(self) -> list[str]:
        """The sweep's own flags that came from the command line."""
        return [name for name, axis in self._options.items() if not axis.keys]

    def _section(self, keys: Keys) -> dict[str, Any]:
        section = self.source.tables
        for depth, key in enumerate(keys, 1):
            if not isinstance(section := section.get(key, {}), dict):
                example = "methods.FedAvg" if keys[0] == "methods" else key
                raise self.source.error(keys[:depth], f"must be a table, such as [{example}].")
        return section

    def _check_keys(self, keys: Keys, section: Mapping[str, Any], known: tuple[str, ...]) -> None:
        for key in (key for key in section if key not in known):
            if key in _OF_ONE_RUN:
                raise self.source.error((*keys, key), _OF_ONE_RUN[key])
            hint = did_you_mean(key, known) or f" Those are {', '.join(known)}."
            if key in self._table:
                hint = " It is a flag: put it under [flags] or [grid]."
            raise self.source.error((*keys, key), f"is not a known key.{hint}")

    def _label(self, keys: Keys, text: Any) -> str:
        if isinstance(text, str) and text.isprintable() and 0 < len(text.strip()) <= _LONGEST_NAME:
            return text
        problem = f"must be a line of 1 to {_LONGEST_NAME} characters, not {text!r}."
        if keys[0] not in self.source.tables:
            raise self.source.error((), f'set name = "...", as the name {problem}')
        raise self.source.error(keys, problem)

    def _read_options(self, command_line: Mapping[str, Any]) -> Axes:
        axes = {}
        for table, group in options.GROUPS.items():
            self._check_keys((table,), self._section((table,)), tuple(settings_of(group.settings)))
            for key, value in self._section((table,)).items():
                axes[group.prefix + key] = Axis(group.prefix + key, [value], (table, key))
        given = (name for name in command_line if name in options.FLAGS)
        axes |= {name: Axis(name, [command_line[name]]) for name in given}
        if rounds := axes.get("halving_rounds"):
            rounds.values[0] = _with_commas(rounds.values[0])
        for name, axis in axes.items():
            if name.startswith("halving_") and "halving_rounds" not in axes:
                raise self.error(axis, "is set, but the rounds at which to halve are not.")
        return axes

    def _build(self, table: str) -> Any:
        group = options.GROUPS[table]
        own = (axis for axis in self._options.values() if axis.flag.startswith(group.prefix))
        try:
            return group.settings(**{a.flag.removeprefix(group.prefix): a.values[0] for a in own})
        except SettingError as error:
            raise self.option_error(group.prefix + error.name, error.problem) from None

    def _read_shared(self) -> Axes:
        shared, varied = self._read(("flags",)), self._read(("grid",))
        self._refuse_twice(list(shared.values()), varied)
        shared |= varied
        if "seeds" in self.source.tables:
            seeds = self._axis(("seeds",), self._table["seed"], self.source.tables["seeds"])
            self._refuse_twice([seeds], shared)
            shared["seed"] = seeds
        return shared

    def _refuse_twice(self, earlier: list[Axis], axes: Axes) -> None:
        for first in (axis for axis in earlier if axis.flag in axes):
            raise self.error(
                axes[first.flag], f"is set, and so is {'.'.join(first.keys)}. Drop one."
            )

    def _read(self, keys: Keys) -> Axes:
        axes = {}
        for name, written in self._section(keys).items():
            place = (*keys, name)
            if name not in self._table:
                problem = re.sub("(mean|or) --", r"\1 ", unknown_flag(name, self._table).problem)
                if keys[0] == "methods" and isinstance(written, dict) and name[:1].isdigit():
                    problem = f'has a dot in its name. Quote it: [methods."{keys[1]}.{name}"]'
                if name in _TOP_KEYS:
                    problem = "belongs at the top of the file, above the first table."
                raise self.source.error(place, _OF_ONE_RUN.get(name, problem))
            flag = self._table[name]
            is_per_run = not isinstance(flag.section, FlagGroup) or flag.section.identifies
            if keys != ("flags",) and not is_per_run and name != "preset":
                raise self.source.error(place, "holds for the whole sweep. Put it under [flags].")
            if keys == ("flags",) and _is_axis(flag, written):
                raise self.source.error(place, "has several values. Put it under [grid].")
            axes[name] = self._axis(place, flag, written)
        return axes

    def _axis(self, keys: Keys, flag: Flag, written: Any) -> Axis:
        values = written if _is_axis(flag, written) else [written]
        try:
            values = _range(values) if isinstance(values, dict) else values
            if not values:
                raise SettingError(flag.name, "is an empty list. Give it a value, or drop it.")
            # TOML has no null. As on the command line, an empty text unsets a flag.
            values = [None if v == "" and flag.spec.optional else v for v in values]
            if not flag.owners:
                values = [
                    v if functions.names_one(flag.name, v) else checked(flag, v) for v in values
                ]
        except SettingError as error:
            raise self.source.error(keys, error.problem) from None
        return Axis(flag.name, values, keys)

    def _overrides(self, command_line: Mapping[str, Any], shared: Axes) -> Axes:
        given = {name: Axis(name, [v]) for name, v in command_line.items() if name in self._table}
        if "plugin" in given and "plugin" in shared:
            given["plugin"] = Axis(
                "plugin", [[*shared["plugin"].values[0], *command_line["plugin"]]]
            )
        if named := (shared | given).get("experiment_name"):
            raise self.error(named, "is set, but a sweep names its runs. Set the grid's `name`.")
        return given

    def _check_size(self) -> None:
        methods = self.methods.values()
        points = sum(math.prod(len(axis.values) for axis in axes.values()) for axes in methods)
        if points > MOST_POINTS:
            longest = max(self.axes, key=lambda axis: len(axis.values))
            raise self.error(
                longest,
                f"has {len(longest.values):,} values, and the grid {points:,} points. "
                f"The most is {MOST_POINTS:,}: use fewer values, or several files.",
            )


def refuse_flags_of_one_run(names: Iterable[str]) -> None:
    for name in (name for name in names if name in _OF_ONE_RUN):
        raise FlagError(name, _OF_ONE_RUN[name])


def load_plugins(source: Source) -> None:
    """Loads the file's plug-ins, so that their flags exist."""
    flags = source.tables.get("flags")
    if isinstance(flags, dict) and "plugin" in flags:
        try:
            plugins.load(checked(flag_table()["plugin"], flags["plugin"]))
        except FlagError as error:
            raise source.error(("flags", "plugin"), error.problem) from None


def _with_commas(rounds: Any) -> Any:
    """A round or a list of them, as the command line has it."""
    if isinstance(rounds, list | tuple):
        return ",".join(map(str, rounds))
    return str(rounds) if isinstance(rounds, int) else rounds


def _is_axis(flag: Flag, written: Any) -> bool:
    if flag.spec.kind is tuple and isinstance(written, list):
        return any(isinstance(value, list) for value in written)
    return isinstance(written, list | dict)


def _range(written: Mapping[str, Any]) -> list[float]:
    """The values of a table such as {log10 = [from, to, step]}, both ends included."""
    scale, bounds = next(iter(written.items()), ("", None))
    is_three = isinstance(bounds, list) and len(bounds) == 3
    if len(written) != 1 or scale not in _SCALES or not is_three:
        forms = " or ".join(f"{{ {name} = [from, to, step] }}" for name in _SCALES)
        raise SettingError(scale, f"must be a value, a list, {forms}.")
    assert bounds is not None
    if not all(type(bound) in (int, float) and abs(bound) < 1e300 for bound in bounds):
        raise SettingError(scale, f"needs three finite numbers, not {bounds}.")
    first, last, step = (Decimal(repr(bound)) for bound in bounds)
    steps = (last - first) / step if step else Decimal(-1)
    if steps < 0 or steps != steps.to_integral_value():
        raise SettingError(scale, f"does not get from {first} to {last} in steps of {step}.")
    if steps >= MOST_POINTS:
        raise SettingError(scale, f"has more than {MOST_POINTS:,} values, the most for a grid.")
    if scale != "linear" and max(abs(first), abs(last)) > 300:
        raise SettingError(scale, f"takes powers, and those in {bounds} are too large.")
    return [float(_SCALES[scale](first + index * step)) for index in range(int(steps) + 1)]
