"""Runs one experiment to its end, from wherever it stands."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path

from fedopt.data.clients import FederatedData
from fedopt.engines import choice, debugging
from fedopt.engines.base import Engine
from fedopt.engines.groups import GroupedStore
from fedopt.errors import FlagError
from fedopt.experiment.build import assembly, groups
from fedopt.experiment.build.modelling import Network
from fedopt.experiment.storage import identity, preprocessing, resume, secret
from fedopt.experiment.storage.recorder import Recorder
from fedopt.experiment.trainer import Trainer
from fedopt.experiment.training import Observer, Training
from fedopt.flags.config import Config
from fedopt.flags.general import Starting
from fedopt.records import atomic, failure_note
from fedopt.records.manifest import Manifest
from fedopt.records.result import StoredResult
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import TrainingSetup
from fedopt.signals import Signals

_log = logging.getLogger(__name__)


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
        earlier = None if self.start.restart else identity.earlier_run(config, manifest)
        decision = resume.decide(config, earlier, self.stop_after)
        if earlier is not None and decision.is_settled:
            self._check_settled(earlier)
            return

        with debugging.unseen(config.execution.debug):
            (network, loader, server), further = groups.prepared(config, self.data)
        manifest.model = groups.description(network, further)
        self._complete(manifest, earlier, network, labels)
        if earlier and earlier.model.get("frozen") not in (None, manifest.model["frozen"]):
            network = resume.with_stored_frozen_weights(
                network, files, earlier, decision.last_round
            )
            manifest.model |= network.description()
        with contextlib.ExitStack() as stack:
            setup = assembly.assemble(config, network, loader, server)
            engine = stack.enter_context(contextlib.closing(self._engine(network, setup, further)))
            memory = stack.enter_context(contextlib.closing(self._memory(engine)))
            seed = secret.seed_of(config, is_new=earlier is None)
            trainer = Trainer(config, self.data, engine, memory, seed)
            if earlier is None and not config.execution.debug:
                trainer.try_evaluation()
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
            Training(config, trainer, recorder, self.observers, self.signals, self.stop_after).run(
                self.data
            )

    def _engine(
        self, network: Network, setup: TrainingSetup, further: list[groups.Further]
    ) -> Engine:
        if further or self.config.has_smaller_models:
            return groups.engine_of(self.config, network, setup, further)
        rebuild = functools.partial(assembly.rebuild, self.config.portable(), self.config.code)
        return choice.make_engine(setup, self.config.execution, rebuild)

    def _memory(self, engine: Engine) -> ClientStateStore:
        most_bytes = self.config.output.max_client_state_mb * 2**20 // len(engine.groups)
        folder = self.config.files.checkpoints
        stores = [ClientStateStore(own.setup.memory, most_bytes, folder) for own in engine.groups]
        return stores[0] if len(stores) == 1 else GroupedStore(stores)

    def _check_settled(self, earlier: Manifest) -> None:
        # Building the model takes seconds, and only a user's code can have changed it.
        if self.config.code.keys() & {"model", "client_model", "task"} and not self.start.resume:
            first, further = groups.prepared(self.config, self.data)
            model = groups.description(first.network, further)
            identity.check_model(self.config, earlier, model, resuming=False)

    def _complete(
        self, manifest: Manifest, earlier: Manifest | None, network: Network, labels: dict[str, str]
    ) -> None:
        """Adds what is known once the model is built."""
        manifest.engine, manifest.devices = self.config.execution.engine, network.devices
        manifest.versions, manifest.labels = identity.versions(network.backend), labels
        if earlier is not None:
            identity.check_model(self.config, earlier, manifest.model, bool(self.start.resume))
            identity.warn_of_new_libraries(earlier, manifest)
            manifest.id = earlier.id
            manifest.started, manifest.finished_round = earlier.started, earlier.finished_round
            manifest.labels = earlier.labels | labels
