"""Expands a grid into checked and named runs, and tells which of them are rivals."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedopt.analysis.compare.methods import usual_name
from fedopt.analysis.compare.scenarios import grouped
from fedopt.analysis.sweeps import FOLLOWS_SEED, PARTITION_LABEL, RATES, SEEDS, duplicate_methods
from fedopt.data.settings import VALIDATION_FRACTION
from fedopt.errors import FlagError, InputError
from fedopt.flags.config import Config
from fedopt.flags.resolve import Resolved, resolve
from fedopt.settings import Role
from fedopt.sweep.grid import Axes, Axis, Grid
from fedopt.sweep.launching import iter_grid
from fedopt.sweep.names import StoredRuns

_NEVER_DECIDING = (*SEEDS, "partition_seed", *RATES)


@dataclass(eq=False)
class Point:
    """One run of a sweep."""

    config: Config
    sweep: str
    methods: list[str]
    """More than one if several methods come to the same settings."""
    varied: dict[str, Any]
    """Its values on the axes that have several."""
    is_partition_fixed: bool
    """Whether the grid sets `partition_seed`, which otherwise follows the seed."""

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def total_rounds(self) -> int:
        return self.config.training.total_rounds

    @property
    def labels(self) -> dict[str, str]:
        labels = {"sweep": self.sweep, "method": self.methods[0]}
        labels[PARTITION_LABEL] = "fixed" if self.is_partition_fixed else FOLLOWS_SEED
        if len(self.methods) > 1:
            labels["methods"] = json.dumps(self.methods)
        return {key: label for key, label in labels.items() if label}


Setting = list[Point]
"""Runs that differ only in their seeds."""


def _in_role(config: Config, *roles: Role) -> dict[str, Any]:
    table = config.resolved.table
    return {name: value for name, value in config.flatten().items() if table[name].role in roles}


def _contest_of(config: Config, method: str) -> Hashable:
    """Equal for the runs of one row of one table."""
    conditions = _in_role(config, "scenario", "method")
    # A report may pool partition seeds, and then needs a setting that went on with all of them.
    conditions.pop("partition_seed", None)
    return method or usual_name(config.flatten()), config.data.data_path, json.dumps(conditions)


def _setting_of(config: Config) -> Hashable:
    """Equal for the seeds of one setting in a contest."""
    return json.dumps(_in_role(config, "tuning"))


def _have_rivals(runs: Iterable[tuple[str, Config]]) -> bool:
    """Whether any method has several settings. It looks no further than it must."""
    first: dict[Hashable, Hashable] = {}
    for method, config in runs:
        setting = _setting_of(config)
        if first.setdefault(_contest_of(config, method), setting) != setting:
            return True
    return False


def contests(points: Iterable[Point]) -> list[list[Setting]]:
    """The rival settings of each method in each scenario."""
    found: dict[Hashable, dict[Hashable, Setting]] = {}
    for point in points:
        for method in point.methods:
            rivals = found.setdefault(_contest_of(point.config, method), {})
            rivals.setdefault(_setting_of(point.config), []).append(point)
    return [list(rivals.values()) for rivals in found.values()]


def data_key(config: Config) -> Hashable:
    """Equal for runs whose `load_data` gives the same."""
    code = [config.code.get(flag) for flag in ("task", "partition", "data")]
    own = config.modelling.data and (config.portable()["data"], config.flag_needing_classes)
    return config.task, config.data, config.partition, own, *code


def edited_flags(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """The flags whose code differs between two of `Config.code`, in words; "" if none does."""
    return " and ".join(f"--{n}" for n in sorted({*before, *now}) if before.get(n) != now.get(n))


def expand(grid: Grid) -> list[Point]:
    """Every distinct run. Refuses the grid if a single point is wrong, or an axis is never used."""
    points: dict[str, Point] = {}
    unused = dict.fromkeys(grid.axes, "is set again by every method. Drop it.")
    tunes = _have_rivals(_configs(grid, {}, holds_out=False))
    for method, config in _configs(grid, unused, holds_out=tunes):
        axes, given = grid.methods[method], config.resolved.given
        varied = {k: v for k, v in given.items() if k in axes and len(axes[k].values) > 1}
        new = Point(config, grid.name, [], varied, "partition_seed" in axes)
        point = points.setdefault(config.digest, new)
        if method not in point.methods:
            point.methods.append(method)
        if point.total_rounds != config.training.total_rounds:
            raise _only_longer(grid, axes, method)
    for axis, problem in unused.items():
        raise grid.error(axis, problem)
    by_method = {name: [p for p in points.values() if name in p.methods] for name in grid.methods}
    for problem in duplicate_methods(by_method):
        raise grid.source.error((), problem)
    stored = StoredRuns(next(iter(points.values())).config.files.root, grid.name)
    for digest, point in points.items():
        point.config = point.config.named(stored.name_for(point.config, digest, point.methods[0]))
    return list(points.values())


def _configs(
    grid: Grid, unused: dict[Axis, str], *, holds_out: bool
) -> Iterator[tuple[str, Config]]:
    """Each point with its method. `holds_out` asks for validation rows, unless the grid decides."""
    for method, axes in grid.methods.items():
        known: dict[str, _Kind] = {}
        for values in iter_grid({name: axis.values for name, axis in axes.items()}):
            if "seed" in values:
                # The spread over seeds should include the luck of the partition and the split.
                values.setdefault("partition_seed", values["seed"])
            yield method, _config(grid, method, values, unused, known, holds_out)


class _Kind(NamedTuple):
    """What points share that differ only in seeds and rates."""

    dropped: dict[str, str]
    """The flags that a run would ignore, and why."""
    resolved: Resolved


def _kind_of(values: Mapping[str, Any], holds_out: bool) -> _Kind:
    flags = dict(values)
    dropped: dict[str, str] = {}
    # Dropping one flag may leave another without a say.
    while errors := (resolved := resolve(flags)).unused():
        dropped |= {error.name: error.problem for error in errors}
        flags = {name: value for name, value in flags.items() if name not in dropped}
    # A task or a preset may have a share of its own.
    if holds_out and "validation_fraction" not in resolved.values:
        resolved = resolve(flags | {"validation_fraction": VALIDATION_FRACTION})
    return _Kind(dropped, resolved)


def _config(
    grid: Grid,
    method: str,
    values: Mapping[str, Any],
    unused: dict[Axis, str],
    known: dict[str, _Kind],
    holds_out: bool,
) -> Config:
    """Drops the flags that the point's components do not read, and notes the others as used."""
    axes = grid.methods[method]
    # No seed or rate decides which flags apply, so most points are spared finding that out.
    kind = repr([item for item in values.items() if item[0] not in _NEVER_DECIDING])
    try:
        if kind not in known:
            known[kind] = _kind_of(values, holds_out)
        dropped, resolved = known[kind]
        own = {k: values[k] for k in _NEVER_DECIDING if k in values and k not in dropped}
        config = Config.from_resolved(resolved.with_values(own))
    except FlagError as error:
        follows_seed = error.name == "partition_seed" and error.name not in axes
        if axis := axes.get("seed" if follows_seed else error.name):
            raise grid.error(axis, error.problem) from None
        raise _in_method(grid, method, str(error)) from None
    for name, axis in axes.items():
        if name not in dropped:
            unused.pop(axis, None)
        elif axis in unused:
            unused[axis] = f"applies to no run: it {dropped[name]}"
    return config


def _in_method(grid: Grid, method: str, problem: str) -> InputError:
    if method:
        return grid.source.error(("methods", method), f"cannot run: {problem}")
    return grid.source.error((), problem)


def _only_longer(grid: Grid, axes: Axes, method: str) -> InputError:
    advice = "Keep the longest: it holds the rounds of the others."
    if "total_rounds" in axes:
        return grid.error(axes["total_rounds"], f"is all that some runs differ in. {advice}")
    return _in_method(grid, method, f"some runs differ only in total_rounds. {advice}")


def in_warm_order(points: Iterable[Point]) -> list[Point]:
    """Runs that share their data side by side, and among them those that share their graphs."""
    ignored = {*SEEDS, *RATES, "experiment_name", "preset"}

    def graph_key(point: Point) -> str:
        return json.dumps({k: v for k, v in point.config.flatten().items() if k not in ignored})

    by_data = grouped(points, lambda point: data_key(point.config))
    return [point for users in by_data for alike in grouped(users, graph_key) for point in alike]
