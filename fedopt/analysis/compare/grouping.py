"""Sorts runs into scenarios, methods and settings, by the roles of the flags that differ."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fedopt.analysis.compare import spellings
from fedopt.analysis.compare.methods import method_order, methods_of, said_by
from fedopt.analysis.compare.roles import FlagRoles
from fedopt.analysis.compare.scenarios import (
    UNKNOWN_TASK,
    Candidate,
    Method,
    Scenario,
    data_name,
    eval_split_of,
    grouped,
    hashable,
    varying,
)
from fedopt.analysis.compare.spellings import common_spellings
from fedopt.analysis.load.runs import Run
from fedopt.analysis.options import ReportSettings
from fedopt.analysis.render.words import assignments, natural_order, with_note
from fedopt.analysis.sweeps import FOLLOWS_SEED, SEEDS
from fedopt.errors import FlagError, InputError
from fedopt.metrics import direction

_LENGTH = "total_rounds"
_NOISE = "dp_seed"


def scenarios_of(runs: Sequence[Run], asked: ReportSettings) -> list[Scenario]:
    return _Grouper(runs, asked).scenarios()


class _Grouper:
    def __init__(self, runs: Sequence[Run], asked: ReportSettings) -> None:
        self._runs, self._compared = runs, asked.compare
        self._roles = roles = FlagRoles(runs)
        self._defaults = roles.defaults
        for name in {*roles.named("ignored"), *roles.named("seed")}.intersection(asked.by):
            raise FlagError(
                "by", f"is {name}, but runs that differ only in that are pooled. Drop it."
            )
        if asked.compare in roles.named("seed"):
            raise FlagError("compare", f"is {asked.compare}, but seeds are pooled in each cell.")
        if "task" in asked.replicate:
            raise FlagError("replicate", "is task, but tasks cannot be pooled. Try --compare=task.")
        self._spellings = common_spellings(runs, roles)
        self._row_flags = {*asked.by, *roles.named("method")}
        for name in asked.replicate:
            roles.assign(name, "seed")
        if asked.compare:
            roles.assign(asked.compare, "scenario")
        if "partition_seed" not in (asked.compare, *asked.replicate):
            for run in spellings.following_their_seeds(runs):
                self._spellings[run]["partition_seed"] = FOLLOWS_SEED
        self._names_rule = asked.select_by is not None
        self._conditions: dict[Run, dict[str, Any]] = {}
        self._tuned: dict[Run, dict[str, Any]] = {}
        for run in runs:
            self._conditions[run], self._tuned[run] = self._split_settings(run)

    def _split_settings(self, run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings that make a run's scenario, and those of its method."""
        settings = dict(run.settings)
        if self._compared:
            settings[self._compared] = self._roles.value(self._compared, run)
        settings |= self._spellings[run]
        conditions, tuned = {}, {}
        for name, value in settings.items():
            role = self._roles.of(name, run)
            if role == "scenario":
                conditions[name] = value
            elif role in ("method", "tuning"):
                tuned[name] = value
        return conditions, tuned

    def _identity(self, settings: Mapping[str, Any]) -> Hashable:
        changed = (item for item in settings.items() if item[1] != self._defaults.get(item[0]))
        return frozenset((name, hashable(value)) for name, value in changed)

    def scenarios(self) -> list[Scenario]:
        members = self._by_scenario([run for run in self._runs if not run.is_imported])
        unplaced: list[Run] = []
        for run in (run for run in self._runs if run.is_imported):
            homes = [scenario for scenario in members if self._fits(run, scenario)]
            (members[homes[0]] if len(homes) == 1 else unplaced).append(run)
        members |= self._by_scenario(unplaced)
        self._name(members)
        # Across a comparison's columns, a row must have one name.
        across = self._rows(self._runs) if self._compared else None
        for scenario, runs in members.items():
            self._fill(scenario, runs, across or self._rows(runs))
        return sorted(members, key=lambda scenario: natural_order(scenario.name))

    def _by_scenario(self, runs: list[Run]) -> dict[Scenario, list[Run]]:
        members = {}
        for alike in grouped(runs, lambda r: (_task(r), self._identity(self._conditions[r]))):
            replicates = self._replicates(alike)
            of_data = [name for name in replicates if name != _NOISE]
            if self._conditions[alike[0]].get("partition_seed") == FOLLOWS_SEED:
                groups = spellings.by_source(alike, of_data)
            else:
                groups = spellings.by_data(alike, of_data, self._defaults)
            for group in groups:
                settings = self._conditions[group[0]]
                members[Scenario(_task(group[0]), settings, replicates=replicates)] = group
        return members

    def _replicates(self, runs: list[Run]) -> list[str]:
        names = [name for name in self._roles.named("seed") if name not in SEEDS]
        seeds = [{n: run.settings[n] for n in names if n in run.settings} for run in runs]
        return [n for n in varying(seeds, self._defaults) if n != _NOISE or _has_more_noise(runs)]

    def _fits(self, run: Run, scenario: Scenario) -> bool:
        """Whether the little that an imported run says of its scenario holds for this one."""
        stated = (item for item in self._conditions[run].items() if item[1] is not None)
        return all(scenario.settings.get(name) == value for name, value in stated)

    def _name(self, members: Mapping[Scenario, list[Run]]) -> None:
        for of_task in grouped(members, lambda scenario: scenario.task):
            flags = varying([scenario.settings for scenario in of_task], self._defaults)
            notes = [assignments(scenario.settings, flags) for scenario in of_task]
            uses = Counter(notes)
            for scenario, note in zip(of_task, notes, strict=True):
                data = data_name(members[scenario][0]) if uses[note] > 1 else ""
                scenario.name = with_note(scenario.task, ", ".join(filter(None, [note, data])))

    def _families(self, runs: Sequence[Run]) -> dict[str, list[Run]]:
        names = {run: methods_of(run, ignoring=self._compared) for run in runs}
        ours = {name for run in runs if not run.is_imported for name in names[run]}
        swept = {label for run in runs if not run.is_imported for label in run.labels}
        families = defaultdict(list)
        for run in runs:
            for name in names[run]:
                # Neither a quick trial nor another tool's run may pass for one of a grid's.
                if run.is_imported and name in ours:
                    name += " (imported)"
                elif not run.labels and name in swept:
                    name += " (outside the sweep)"
                families[name].append(run)
        return families

    def _rows(self, runs: Sequence[Run]) -> dict[str, tuple[set[Run], list[str]]]:
        """Each family's runs, and the flags whose values divide it into rows."""
        chosen = {
            run: {name: v for name, v in self._tuned[run].items() if name in self._row_flags}
            for run in runs
        }
        unequal = varying(list(chosen.values()), self._defaults)
        rows = {}
        for family, members in self._families(runs).items():
            # What the name leaves unsaid counts as its default.
            unusual = varying([said_by(family), *(chosen[run] for run in members)], self._defaults)
            rows[family] = set(members), [name for name in unequal if name in unusual]
        return rows

    def _fill(
        self, scenario: Scenario, runs: list[Run], rows: Mapping[str, tuple[set[Run], list[str]]]
    ) -> None:
        for family, (members, flags) in rows.items():
            by_note = defaultdict(list)
            for candidate in self._candidates(scenario, [run for run in runs if run in members]):
                by_note[assignments(candidate.settings, flags)].append(candidate)
            for note, candidates in by_note.items():
                method = Method(family, note, candidates, self._axes(candidates))
                scenario.methods += [method] if self._is_tunable(method) else _apart(method)
        scenario.methods.sort(key=lambda method: method_order(method.name))

    def _is_tunable(self, method: Method) -> bool:
        """Whether anything but the test data can choose between its settings."""
        runs = [run for candidate in method.candidates for run in candidate.counted]
        if not runs or not method.axes or eval_split_of(runs) == "validation":
            return True
        # A training metric always favours the most local setting.
        if method.is_personal:
            return False
        columns = (column for run in runs for column in run.columns)
        return self._names_rule or any(c.startswith("train/") and direction(c) for c in columns)

    def _axes(self, candidates: list[Candidate]) -> list[str]:
        axes = varying([candidate.settings for candidate in candidates], self._defaults)
        lengths = {one.settings.get(_LENGTH) for one in candidates if one.counted}
        return [axis for axis in axes if axis != _LENGTH or len(lengths) > 1]

    def _candidates(self, scenario: Scenario, runs: list[Run]) -> Iterator[Candidate]:
        tuned = self._tuned
        for alike in grouped(runs, lambda run: self._identity(tuned[run] | {_LENGTH: 0})):
            # A seed that diverged is not extended with the others, and still tells against them.
            unplaced = diverged = [run for run in alike if run.status == "diverged"]
            sound = [run for run in alike if run.status != "diverged"]
            for seeds in grouped(sound, lambda run: hashable(tuned[run].get(_LENGTH))):
                total = tuned[seeds[0]].get(_LENGTH)
                within = [run for run in diverged if _diverged_within(run, total)]
                unplaced = [run for run in unplaced if run not in within]
                yield Candidate(tuned[seeds[0]], _one_for_each_seed(scenario, seeds + within))
            if unplaced:
                yield Candidate(tuned[unplaced[0]], _one_for_each_seed(scenario, unplaced))


def _task(run: Run) -> str:
    return str(run.settings.get("task") or UNKNOWN_TASK)


def _has_more_noise(runs: list[Run]) -> bool:
    """Whether a seed was run with several seeds of the noise. If not, it pairs with any method."""
    seeded = (run for run in runs if run.settings.get(_NOISE) is not None)
    by_seed = grouped(seeded, lambda run: hashable(run.seed))
    return any(len({hashable(run.settings[_NOISE]) for run in same}) > 1 for same in by_seed)


def _apart(method: Method) -> Iterator[Method]:
    """A row for each setting."""
    for candidate in method.candidates:
        note = ", ".join(filter(None, [method.note, assignments(candidate.settings, method.axes)]))
        yield Method(method.family, note, [candidate], [], is_apart=True)


def _diverged_within(run: Run, total_rounds: Any) -> bool:
    is_own = run.settings.get(_LENGTH) == total_rounds
    return is_own or (isinstance(total_rounds, int) and run.length <= total_rounds)


def _refuse_namesakes(kept: Run, alike: list[Run]) -> None:
    """Another tool records no settings, so only a copy is known to be a repeat."""
    for run in alike:
        shared = set(run.columns) & set(kept.columns)
        if not shared or not all(np.array_equal(run.curve(c), kept.curve(c)) for c in shared):
            raise InputError(
                f"{kept.name} and {run.name} hold different figures, but name the same method, "
                "task and seed. Tell them apart in a column `seed` or `task`, or in their paths, "
                "as in `seed=2` or `task=digits`. Or report them one at a time."
            )


def _one_for_each_seed(scenario: Scenario, runs: list[Run]) -> list[Run]:
    def draw(run: Run) -> Hashable:
        # The reference leaves weights unseeded, so only the numbers tell a copy from a new draw.
        is_seeded = "seed" in run.settings or run.is_imported
        return scenario.seed_key(run), b"" if is_seeded else run.values("train/loss").tobytes()

    def completeness(run: Run) -> tuple[bool, int, str]:
        return run.status in ("done", "diverged"), run.length, run.chosen

    kept = []
    for alike in grouped(runs, draw):
        kept.append(best := max(alike, key=completeness))
        if best.is_imported:
            _refuse_namesakes(best, alike)
        scenario.repeats += [(run, best) for run in alike if run is not best]
    return sorted(kept, key=lambda run: natural_order(scenario.seed_name(run)))
