"""Runs one experiment to its end, from wherever it stands."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path

from fedopt.data.clients import FederatedData
from fedopt.engines import choice
from fedopt.engines.base import Engine
from fedopt.errors import FlagError, Interrupted, StorageError
from fedopt.experiment.build import assembly
from fedopt.experiment.build.modelling import Network
from fedopt.experiment.evaluation.divergence import DivergenceWatch, infinite_loss
from fedopt.experiment.storage import identity, preprocessing, resume, secret
from fedopt.experiment.storage.recorder import Recorder
from fedopt.experiment.trainer import Trainer
from fedopt.flags.config import Config
from fedopt.flags.general import Starting
from fedopt.records import atomic, failure_note
from fedopt.records.manifest import Manifest
from fedopt.records.metrics import Row
from fedopt.records.result import StoredResult
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import TrainingSetup
from fedopt.signals import Signals

_log = logging.getLogger(__name__)


class Observer:
    """Is told how a run goes. This one does nothing with it."""

    def started(self, config: Config, data: FederatedData, rows: list[Row]) -> None:
        """`rows` are those that a resumed run has already."""

    def finished_round(self, row: Row) -> None:
        """The last round's row comes after the test, with its columns."""

    def tested(self, clients: int, total: int) -> None:
        """The final test has finished another client."""


def execute(
    config: Config,
    *observers: Observer,
    data: FederatedData | None = None,
    stop_after: int | None = None,
    labels: Mapping[str, str] | None = None,
    start: Starting | None = None,
) -> StoredResult:
    """Starts, resumes or extends the run. Bad input is refused before anything is written.

    For sweeps: `data` is `assembly.load_data(config)` kept from an earlier run, `stop_after` is a
    round after which the run is saved as `stopped`, and `labels` go into run.json.
    """
    choice.check(config.execution)
    start = start or Starting()
    config = identity.with_free_name(config)
    config.files.check_writable()
    if start.restart:
        _check_restart(config)
    with Signals() as signals:
        data = data or assembly.load_data(config)
        config = assembly.fitted(config, data)
        run = _Run(config, data, observers, signals, stop_after, start)
        with contextlib.ExitStack() as stack:
            with atomic.storing(config.files.results):
                stack.enter_context(config.files.locked())
            run.execute(dict(labels or {}))
    return StoredResult(config.files.results)


def _check_restart(config: Config) -> None:
    weights, files = config.training.initial_weights, config.files
    own = {files.results.resolve(), files.checkpoints.resolve()}
    if weights is not None and own & {Path(weights).resolve(), Path(weights).resolve().parent}:
        raise FlagError(
            "initial_weights",
            "names the run that --restart would move. Name the new run otherwise.",
        )


@dataclasses.dataclass
class _Run:
    config: Config
    data: FederatedData
    observers: tuple[Observer, ...]
    signals: Signals
    stop_after: int | None
    start: Starting

    def execute(self, labels: dict[str, str]) -> None:
        config, files = self.config, self.config.files
        manifest = identity.describe(config, self.data)
        earlier = None if self.start.restart else identity.earlier_run(config, manifest, self.data)
        decision = resume.decide(config, earlier, self.stop_after)
        if earlier is not None and decision.is_settled:
            self._check_settled(earlier)
            return

        network, loader = assembly.prepared(config, self.data)
        self._complete(manifest, earlier, network, labels)
        if earlier and earlier.model.get("frozen") not in (None, manifest.model["frozen"]):
            network = resume.with_stored_frozen_weights(
                network, files, earlier, decision.last_round
            )
            manifest.model = network.description()
        with contextlib.ExitStack() as stack:
            setup = assembly.assemble(config, network, loader)
            engine = stack.enter_context(contextlib.closing(self._engine(setup)))
            memory = stack.enter_context(contextlib.closing(self._memory(setup)))
            seed = secret.seed_of(config, is_new=earlier is None)
            trainer = Trainer(config, self.data, engine, memory, seed)
            recorder = Recorder(config, manifest, engine, memory, trainer.runner)
            with atomic.storing(files.results):
                files.make_folders()
                stack.enter_context(failure_note.noting(files.results))
                if self.start.restart and identity.is_taken(files):
                    _log.info("The old run is now %s.", files.move_aside().results)
                recorder.restore(earlier, decision.last_round)
                preprocessing.keep(config, self.data, setup)
                if seed is not None:
                    secret.keep(config, seed)
            if earlier is not None and recorder.round_num > 0:
                manifest.model |= earlier.model
            self._record(trainer, recorder)

    def _tell(self, row: Row) -> None:
        for observer in self.observers:
            observer.finished_round(row)

    def _tested(self, clients: int, total: int) -> None:
        for observer in self.observers:
            observer.tested(clients, total)

    def _engine(self, setup: TrainingSetup) -> Engine:
        rebuild = functools.partial(assembly.rebuild, self.config.portable(), self.config.code)
        return choice.make_engine(setup, self.config.execution, rebuild)

    def _memory(self, setup: TrainingSetup) -> ClientStateStore:
        most_bytes = self.config.output.max_client_state_mb * 2**20
        return ClientStateStore(setup.memory, most_bytes, self.config.files.checkpoints)

    def _check_settled(self, earlier: Manifest) -> None:
        # Building the model takes seconds, and only a user's code can have changed it.
        if self.config.code.keys() & {"model", "task"} and not self.start.resume:
            network, _ = assembly.prepared(self.config, self.data)
            identity.check_model(self.config, earlier, network.description(), resuming=False)

    def _complete(
        self, manifest: Manifest, earlier: Manifest | None, network: Network, labels: dict[str, str]
    ) -> None:
        """Adds what is known once the model is built."""
        manifest.engine, manifest.devices = self.config.execution.engine, network.devices
        manifest.versions, manifest.labels = identity.versions(network.backend), labels
        manifest.model = network.description()
        if earlier is not None:
            identity.check_model(self.config, earlier, manifest.model, bool(self.start.resume))
            identity.warn_of_new_libraries(earlier, manifest)
            manifest.id = earlier.id
            manifest.started, manifest.finished_round = earlier.started, earlier.finished_round
            manifest.labels = earlier.labels | labels

    def _record(self, trainer: Trainer, recorder: Recorder) -> None:
        try:
            with recorder.recording():
                for observer in self.observers:
                    observer.started(self.config, self.data, recorder.rows)
                watch = DivergenceWatch(self.config.monitoring, recorder.rows)
                ending = self._train(trainer, recorder, watch)
                if ending is None:
                    ending = self._finish(trainer, recorder, watch)
            with self.signals.deferred():
                recorder.set_status(*ending)
        except BaseException as error:
            _record_failure(recorder, error)
            raise

    def _train(
        self, trainer: Trainer, recorder: Recorder, watch: DivergenceWatch
    ) -> tuple[str, str] | None:
        """The status and reason, if the run ends before its last round. It is saved either way."""
        total = self.config.training.total_rounds
        last = max(min(total, self.stop_after or total), recorder.round_num)
        try:
            for round_num in range(recorder.round_num + 1, last + 1):
                finished = trainer.run(round_num, recorder.state)
                verdict = watch.verdict(finished.row, finished.is_finite)
                with self.signals.deferred():
                    if verdict:
                        recorder.write_diverged(finished.row)
                    else:
                        recorder.commit(finished)
                if verdict or round_num < total:
                    self._tell(finished.row)
                if verdict:
                    return "diverged", f"in round {round_num}, {verdict}"
        finally:
            with self.signals.deferred():
                recorder.save()
        return None if last == total else ("stopped", f"stopped after round {last}")

    def _finish(
        self, trainer: Trainer, recorder: Recorder, watch: DivergenceWatch
    ) -> tuple[str, str]:
        verdict, final = watch.verdict_at_end(), None
        if verdict is None:
            journal = recorder.test_journal()
            final = trainer.test(recorder.state, recorder.last_row, journal, self._tested)
            verdict = infinite_loss(final.row)
        with self.signals.deferred():
            row = recorder.write_last(final)
        self._tell(row)
        if verdict:
            return "diverged", f"in round {recorder.round_num}, {verdict}"
        if watch.honest_dropped:
            _log.warning("%d updates were not finite, and were dropped.", watch.honest_dropped)
        return "done", ""


def _record_failure(recorder: Recorder, error: BaseException) -> None:
    if isinstance(error, KeyboardInterrupt):
        ending = "interrupted", error.signal_name if isinstance(error, Interrupted) else "SIGINT"
    else:
        ending = "failed", f"{type(error).__name__}: {error}"
    # With a full disk, the first error says it all.
    with contextlib.suppress(StorageError):
        recorder.set_status(*ending)
