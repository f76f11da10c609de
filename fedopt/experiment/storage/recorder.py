"""Keeps a run's files in step with its rounds, so that a kill at any moment loses no result."""

import contextlib
import itertools
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedopt import trees
from fedopt.engines.base import Engine
from fedopt.errors import InputError, StorageError
from fedopt.experiment.evaluation.best import Best
from fedopt.experiment.evaluation.final_test import Final
from fedopt.flags.config import Config
from fedopt.protocols.runner import Round, Runner
from fedopt.records import atomic, checkpoints, client_log, frozen, integrity, tables
from fedopt.records.checkpoints import Checkpoint
from fedopt.records.events import EventLog
from fedopt.records.history import History
from fedopt.records.journal import Journal
from fedopt.records.manifest import Manifest
from fedopt.records.metrics import MetricsLog, Row, Style
from fedopt.records.reference_style import ReferenceStyle
from fedopt.rounds.state_store import ClientStateStore

_log = logging.getLogger(__name__)


class Recorder:
    """Use it only while holding the run's lock."""

    def __init__(
        self,
        config: Config,
        manifest: Manifest,
        engine: Engine,
        memory: ClientStateStore,
        runner: Runner,
    ) -> None:
        self._config, self._files = config, config.files
        self._manifest, self._engine, self._memory = manifest, engine, memory
        self._runner = runner
        self._history = History(self._files.checkpoints)
        self.state = engine.setup.state
        self.round_num = self._saved_round = -1
        self.rows: list[Row] = []
        """Those that were restored."""
        self.last_row: Row = {}
        self._saved_digest = ""
        self.best = Best(config.monitoring)
        self._finished_best: int | None = None
        self._best_when_due: int | None = None
        self._clients: client_log.ClientLog | None = None

    def restore(self, earlier: Manifest | None, last_round: float) -> None:
        """Takes up the newest sound checkpoint, if there is one."""
        for folder in (self._files.results, self._files.checkpoints):
            atomic.remove_drafts(folder)
        if earlier is not None:
            self._keep_what_would_be_replaced(earlier)
        with checkpoints.newest(
            (self._files, self._manifest), at_most=last_round, needs_rows=True, set_aside=True
        ) as found:
            if found is None:
                self._keep_orphaned_metrics()
            else:
                self._take_up(found)

    def _take_up(self, checkpoint: Checkpoint) -> None:
        self.state = self._engine.to_device(trees.fill(self.state, "state", checkpoint.read))
        self._memory.restore(checkpoint.read)
        self._runner.restore(checkpoint.read, checkpoint.round_num)
        self.round_num = self._saved_round = checkpoint.round_num
        self._saved_digest = checkpoint.digest
        self.rows = list(map(json.loads, checkpoint.rows() or ()))
        self.last_row = self.rows[-1]
        monitoring, finished = self._config.monitoring, self._manifest.finished_round
        self.best = Best(monitoring, self.rows)
        self._best_when_due = self.best.round_num
        if finished is not None:
            self._finished_best = Best(monitoring, self.rows[: finished + 1]).round_num

    def weights(self) -> dict[str, np.ndarray]:
        trained = self._engine.completed(self.state).weights
        weights = self._engine.to_host(trained) | self._engine.setup.frozen
        return {name: np.array(values) for name, values in weights.items()}

    def go_back_to_best(self) -> int:
        """Takes up the best round's model and clients' states, for the final test. Returns it."""
        number = self._manifest.best_round = self.best.round_num
        assert number is not None
        if number == self.round_num:
            return number
        with checkpoints.newest((self._files, self._manifest), at_most=number) as found:
            if found is None or found.round_num != number:
                raise InputError(
                    f"{self._files.checkpoints} has no sound checkpoint of round {number}, which "
                    "was the best. Put it back, or add --restart."
                )
            self.state = self._engine.to_device(trees.fill(self.state, "state", found.read))
            self._memory.restore(found.read)
        return number

    def _keep_what_would_be_replaced(self, earlier: Manifest) -> None:
        files = self._files
        for path in filter(Path.exists, integrity.tables_of(files, earlier.status)):
            if integrity.is_altered(path, earlier):
                _log.warning(
                    "%s was not as the run wrote it, and is written anew. The other version is %s.",
                    path,
                    _set_aside(path).name,
                )
            elif (
                earlier.status == "done" and earlier.round_num < self._config.training.total_rounds
            ):
                with atomic.replacing(_finished_copy(path, earlier.round_num)) as copy:
                    copy.write(path.read_bytes())

    def _keep_orphaned_metrics(self) -> None:
        metrics = self._files.metrics
        # A header and row 0 are no loss: they are written just before the first checkpoint.
        if metrics.exists() and metrics.read_bytes().count(b"\n") > 2:
            _log.warning(
                "No checkpoint is left, so the run starts anew. Its rows are in %s.",
                _set_aside(metrics),
            )

    def _style(self) -> Style:
        if self._config.monitoring.metrics_format == "fedopt":
            return Style()
        renamed, names = self._config.task.reference_names, self._engine.scoring.scorer.names
        return ReferenceStyle({name: renamed.get(name, name) for name in names})

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Marks the run as running."""
        setup = self._engine.setup
        restorable = setup.spec.model.restorable_weights
        if own := {name: w for name, w in setup.frozen.items() if name not in restorable}:
            self._manifest.model["stored_frozen"] = frozen.keep(self._files.root, own)
        self.set_status("running")
        tables.write_hparams(self._files.hparams, self._manifest.settings)
        self._files.client_metrics.unlink(missing_ok=True)
        self._metrics = MetricsLog(self._files.metrics, self._style(), self.rows)
        if self._config.monitoring.log_clients:
            path = self._files.results / client_log.FILE
            self._clients = client_log.ClientLog(path, self.round_num)
        logged = [row for row in self.rows if not self._is_last(row)]
        self._events = EventLog(self._files.logdir, logged)
        try:
            yield
        except BaseException:
            with contextlib.suppress(StorageError):
                self._events.close()
            raise
        self._events.close()

    def _is_last(self, row: Row) -> bool:
        return row["round_num"] == self._config.training.total_rounds

    def write_diverged(self, finished: Round) -> None:
        """The rows of a round that does not become part of the run."""
        self._metrics.append(finished.row)
        self._events.append(finished.row)
        if self._clients is not None:
            self._clients.append(finished.turns)

    def commit(self, finished: Round) -> None:
        """Makes a round part of the run."""
        self._metrics.append(finished.row)
        if not self._is_last(finished.row):
            self._events.append(finished.row)
        if self._clients is not None:
            self._clients.append(finished.turns)
        self._memory.commit()
        self._runner.commit()
        self.state, self.last_row = finished.state, finished.row
        self.round_num += 1
        is_due = self.round_num % self._config.monitoring.rounds_per_checkpoint == 0
        is_best = self.best.add(finished.row)
        self._best_when_due = self.best.round_num
        if is_best or is_due:
            self.save()

    def save(self) -> None:
        """Checkpoints the last committed round, unless that is done."""
        if self.round_num == self._saved_round:
            return
        if self._clients is not None:
            self._clients.sync()
        facts = {
            "run": self._manifest.id,
            "rows": self._history.save(self._metrics.lines[: self.round_num + 1]),
            "frozen": self._manifest.model.get("stored_frozen"),
            "tied": dict(self._engine.setup.spec.model.tied_weights),
        }
        completed = self._engine.completed(self.state)
        state = trees.named_leaves(self._engine.to_host(completed), "state")
        arrays = itertools.chain(state, self._memory.arrays(), self._runner.arrays())
        folder = self._files.checkpoints
        self._saved_digest = checkpoints.save(folder, self.round_num, arrays, facts)
        self._saved_round = self.round_num
        checkpoints.prune(
            folder, self._manifest.finished_round, self._finished_best, self.best.round_num
        )

    def test_journal(self) -> Journal:
        """For the test of the saved round."""
        return Journal(
            self._files.checkpoints / f"test_{self.round_num:06}.jsonl", self._saved_digest
        )

    def write_last(self, final: Final | None) -> Row:
        """Completes the last round's row, and returns it."""
        row = self.last_row | (final.row if final else {})
        self._metrics.amend_last(row)
        self._events.append(row)
        if final is not None:
            tables.write_client_metrics(self._files.client_metrics, final.clients)
            if final.generations:
                tables.write_generations(
                    self._files.results / tables.GENERATIONS, final.generations
                )
        return row

    def set_status(self, status: str, reason: str = "") -> None:
        manifest = self._manifest
        manifest.status, manifest.reason = status, reason
        manifest.round_num = max(self.round_num, 0)
        manifest.tables = integrity.digests(self._files, status)
        if status == "done":
            manifest.finished_round = manifest.round_num
        manifest.write(self._files.manifest)
        if status == "done":
            self._remove_earlier_result()

    def _remove_earlier_result(self) -> None:
        files, kept = self._files, f"test_{self.round_num:06}.jsonl"
        tests = [path for path in files.checkpoints.glob("test_*.jsonl") if path.name != kept]
        with atomic.storing(files.results):
            for path in [*files.results.glob("*.csv.round_*"), *tests]:
                path.unlink()
        # An extension goes on from the best of the rounds that were evaluated when due, and one
        # that was interrupted may have its best among the later ones.
        later = range(self.round_num, checkpoints.last_round(files.checkpoints))
        checkpoints.prune(files.checkpoints, self.best.round_num, self._best_when_due, *later)


def _finished_copy(table: Path, round_num: int) -> Path:
    return table.with_name(f"{table.name}.round_{round_num}")


def _set_aside(path: Path) -> Path:
    return path.replace(path.with_name(f"{path.name}.{time.time_ns()}.old"))
