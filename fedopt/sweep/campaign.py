"""Takes a sweep's runs from wherever they stand to their ends."""

import contextlib
import dataclasses
import datetime
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from fedopt.analysis.compare.scenarios import grouped
from fedopt.analysis.load import manifests
from fedopt.analysis.sweeps import CHOSEN_LABEL, HALVING_LABEL
from fedopt.backend import Backend
from fedopt.engines import choice
from fedopt.engines.ray import cluster as ray_cluster
from fedopt.errors import FlagError
from fedopt.experiment.build import assembly, modelling
from fedopt.experiment.storage import identity, resume
from fedopt.flags.config import Config
from fedopt.records import integrity
from fedopt.records.manifest import Manifest
from fedopt.signals import Signals
from fedopt.sweep import local, ray, slurm
from fedopt.sweep.grid import Grid
from fedopt.sweep.halving import SuccessiveHalving
from fedopt.sweep.jobs import Executor, RunEnding, RunRequest
from fedopt.sweep.ledger import Ledger, Planned
from fedopt.sweep.names import StoredRuns, slug
from fedopt.sweep.points import Point, contests, data_key, edited_flags, expand, in_warm_order

_log = logging.getLogger(__name__)

_LEFT_TO_THE_EXECUTOR = ("executor", "workers", "devices", "threads")


class SweepObserver:
    """Is told how a sweep goes. This one does nothing with it."""

    def started(self, runs: int, settled: int, rung: int | None) -> None:
        """A stretch begins: up to a halving's round, or else to the end."""

    def ended(self, outcome: RunEnding) -> None: ...


class Campaign:
    """Making one checks all that can be checked without the data, and writes nothing."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self.points = expand(grid)
        self._halving = SuccessiveHalving(grid, self.points)
        first = self.points[0].config
        self.settings, self.root = first.execution, first.files.root
        self.ledger = Ledger(self.root / "sweeps" / slug(grid.name))
        for name in grid.given_options():
            if name.startswith("slurm_") and self.settings.executor != "slurm":
                raise FlagError(name, f"is set, but --executor is {self.settings.executor}.")
        self._warned: set[str] = set()
        self._executor: Executor | None = None
        self._stamp: dict[str, str] = {}

    def run(self, observer: SweepObserver) -> dict[Point, RunEnding]:
        """How each run stands in the end. Bad input is refused before anything is written."""
        self._check_machine()
        with Signals(), contextlib.ExitStack() as stack:
            self._check_against_data()
            stack.enter_context(self.ledger.locked())
            if self._has_users_code():
                # After an edit is undone, only this tells a report that older runs count again.
                now = datetime.datetime.now(datetime.UTC)
                self._stamp = {CHOSEN_LABEL: now.isoformat(timespec="microseconds")}
            if self.settings.executor == "slurm":
                self._executor = slurm.SlurmExecutor(
                    self.settings, self._grid.slurm, self.ledger.folder
                )
                self._executor.wait_for_earlier_jobs()
            outcomes: dict[Point, RunEnding] = {}
            alive = in_warm_order(self.points)
            for rung in self._grid.halving.rungs:
                outcomes |= self._advance(alive, rung, observer, stack)
                failed = {point for point in alive if outcomes[point].status == "failed"}
                alive = self._halve(alive, rung, failed)
            return outcomes | self._advance(alive, None, observer, stack)

    def _halve(self, points: list[Point], rung: int, failed: set[Point]) -> list[Point]:
        """Those that go on. The others note what they were ranked by, for a report to say."""
        verdict = self._halving.halve(rung, failed)
        for point, metric in verdict.stopped.items():
            if (manifest := _manifest(point)) and manifest.status == "stopped":
                _amend(point, labels=self._labels(point) | {HALVING_LABEL: metric})
        return [point for point in points if point in verdict.survivors]

    def _check_machine(self) -> None:
        settings = self.settings
        self.points[0].config.files.check_writable()
        if settings.executor == "ray":
            ray_cluster.check(settings)
        if settings.executor == "slurm":
            slurm.Queue.check(self.root)
        if settings.executor == "local":
            local.chosen_devices(settings, self._backends)
        else:
            # They are another machine's.
            settings = dataclasses.replace(settings, devices=None)
        choice.check(dataclasses.replace(settings, executor="local", workers=None))

    def _backends(self) -> set[Backend]:
        return {modelling.likely_backend(point.config) for point in self.points}

    def _check_against_data(self) -> None:
        """Loads each data set once, which also downloads it before any worker needs it."""
        validated: set[Point] = set()
        for points in grouped(self.points, lambda point: data_key(point.config)):
            with self._placing_errors(points[0]):
                data = assembly.load_data(points[0].config)
            if data.validation is not None:
                validated.update(points)
            for point in points:
                with self._placing_errors(point):
                    config = assembly.fitted(point.config, data)
                # A damaged run fails by itself, and stops no other.
                if manifest := _manifest(point):
                    identity.earlier_run(config, identity.describe(config, data))
                    resume.check_length(config, manifest)
        self._refuse_blind_tuning(validated)
        self._halving.check_against_data(validated)

    def _refuse_blind_tuning(self, validated: set[Point]) -> None:
        blind = [p for p in self.points if p.config.is_personal and p not in validated]
        for rivals in (rivals for rivals in contests(blind) if len(rivals) > 1):
            point = rivals[0][0]
            with self._placing_errors(point):
                raise FlagError(
                    "validation_fraction",
                    f"is 0, but the grid tunes {point.methods[0] or 'a method'}, whose clients "
                    "have models of their own. Training metrics always favour the most local "
                    "setting. Hold rows out, or give it one setting.",
                )

    @contextlib.contextmanager
    def _placing_errors(self, point: Point) -> Iterator[None]:
        try:
            yield
        except FlagError as error:
            if axis := self._grid.methods[point.methods[0]].get(error.name):
                raise self._grid.error(axis, error.problem) from None
            if error.name == "validation_fraction" and error.name in point.config.resolved.given:
                advice = "A grid that tunes holds out a tenth, unless it sets that itself."
                raise self._grid.source.error((), f"{error} {advice}") from None
            raise

    def _advance(
        self,
        points: Sequence[Point],
        rung: int | None,
        observer: SweepObserver,
        stack: contextlib.ExitStack,
    ) -> dict[Point, RunEnding]:
        plan = {p.name: Planned(_until(p, rung), p.total_rounds) for p in points}
        self.ledger.write_plan(plan)
        outcomes = {point: ended for point in points if (ended := settled(point, rung))}
        for point in outcomes:
            self._relabel(point)
        todo = {point.name: point for point in points if point not in outcomes}
        observer.started(len(todo), len(outcomes), rung)
        if not todo:
            return outcomes
        for name in todo:
            self.ledger.failure_file(name).unlink(missing_ok=True)
        self._executor = self._executor or stack.enter_context(self._pool(len(todo)))
        endings = self._executor.run([self._job(point, rung) for point in todo.values()])
        # Closed at once on a signal, so that Slurm's jobs are cancelled.
        with contextlib.closing(endings):
            for outcome in endings:
                outcomes[todo[outcome.name]] = outcome
                if outcome.status == "failed":
                    self.ledger.note_failure(outcome)
                for warning in outcome.warnings:
                    self._warn_once(warning)
                observer.ended(outcome)
        return outcomes

    def _pool(self, runs: int) -> contextlib.AbstractContextManager[Executor]:
        if self.settings.executor == "ray":
            return ray.executor(self.settings, runs, self.ledger.folder)
        return local.executor(self.settings, runs, self._backends)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s", message)

    def _labels(self, point: Point) -> dict[str, str]:
        return point.labels | self._stamp

    def _relabel(self, point: Point) -> None:
        """A run that no worker will touch must still follow a renamed method or a new role."""
        manifest = manifests.read(point.config.files.manifest)
        kept = {key: label for key, label in manifest.labels.items() if key == HALVING_LABEL}
        _amend(point, labels=self._labels(point) | kept, roles=point.config.plugin_roles())

    def _job(self, point: Point, rung: int | None) -> RunRequest:
        config = point.config
        flags = {k: v for k, v in config.portable().items() if k not in _LEFT_TO_THE_EXECUTOR}
        flags["experiment_name"] = point.name
        return RunRequest(point.name, flags, self._labels(point), rung, dict(config.code))

    def _has_users_code(self) -> bool:
        """Whether its runs have versions, or ever had."""
        if any(point.config.code for point in self.points):
            return True
        stored = map(manifests.sound, StoredRuns(self.root, self._grid.name).folders)
        return any(manifest and manifest.code for manifest in stored)

    def edit_since_start(self) -> str | None:
        """A sentence, if the same command would now run other code."""
        versions = {tuple(p.config.code.items()): p.config for p in self.points if p.config.code}
        for config in versions.values():
            try:
                flags = edited_flags(config.code, Config.from_flags(config.portable()).code)
            except Exception:
                # A file that is halfway through an edit can raise anything.
                flags = edited_flags(config.code, {})
            if flags:
                return (
                    f"The code of {flags} was edited while the sweep ran. No run has the new "
                    "version yet: the same command runs it."
                )
        return None


def _amend(point: Point, **fields: Any) -> None:
    """Sets these fields of the run's manifest, and leaves the file alone if it has them."""
    files = point.config.files
    manifest = Manifest.read(files.manifest)
    if dataclasses.replace(manifest, **fields) != manifest:
        with files.locked():
            dataclasses.replace(Manifest.read(files.manifest), **fields).write(files.manifest)


def _until(point: Point, rung: int | None) -> int:
    return min(point.total_rounds, rung or point.total_rounds)


def _manifest(point: Point) -> Manifest | None:
    return manifests.sound(point.config.files.results)


def settled(point: Point, rung: int | None = None) -> RunEnding | None:
    """How the run stands, if it has got as far as it will: to the rung, or else to its end."""
    manifest = _manifest(point)
    if manifest is None or not resume.has_reached_goal(point.config, manifest, rung):
        return None
    if not integrity.are_whole(point.config.files, manifest):
        return None
    return RunEnding(point.name, manifest.status, manifest.reason)
