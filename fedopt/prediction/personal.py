"""The models of a personal method's clients, as its last evaluation had them."""

import contextlib
import dataclasses
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedopt import rng, trees
from fedopt.data.clients import ClientData, Records, count, take
from fedopt.data.spelling import some_of
from fedopt.engines import choice
from fedopt.engines.base import Engine, dealt
from fedopt.errors import FlagError, InputError, did_you_mean
from fedopt.experiment.build import assembly
from fedopt.experiment.evaluation.personal import PersonalModels, index_of
from fedopt.flags.sections import SIDES
from fedopt.models.base import Arrays
from fedopt.prediction.stored import StoredRun
from fedopt.prediction.trained import TrainedModel, with_weights
from fedopt.rounds.messages import RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore, reading_group
from fedopt.tasks.conversion import first_records

_log = logging.getLogger(__name__)

_SECTIONS = (
    *("training", "algorithm", "personalization"),
    *(f"{side}_{part}" for side in SIDES for part in ("optimizer", "lr_schedule", "transforms")),
)
_MOST_IDS_COMPARED = 10_000
_MOST_BYTES_IN_MEMORY = 2**30


class _Namesakes(ClientData):
    """The run's clients by id and size, all with the same made-up records."""

    def __init__(self, ids: Sequence[str], sizes: Sequence[int], records: Records) -> None:
        self.ids, self._sizes, self._records = ids, sizes, records

    def size(self, index: int) -> int:
        return self._sizes[index]

    def __getitem__(self, index: int) -> Records:
        return take(self._records, np.arange(self._sizes[index]) % count(self._records))


def has_shared_model(run: StoredRun) -> bool:
    """Not if some weights were trained by each client alone, and so never on the server."""
    if not run.is_personal:
        return True
    with run.checkpoint() as checkpoint:
        if any(re.match(r"memory/\d+/personal/", name) for name in checkpoint.names):
            return False
    return run.config(_SECTIONS).algorithm.has_shared_model


def use_shared_model(run: StoredRun, advice: str) -> None:
    """Says so if there are personal ones, and refuses if there are no others."""
    if not has_shared_model(run):
        raise InputError(f"{run.name} trained no shared model, only the clients' own. {advice}")
    if run.is_personal:
        _log.warning("%s has personal models, but this is the shared model. %s", run.name, advice)


def check_client(run: StoredRun, client: object) -> str | None:
    """The id that --client gives."""
    if client is not None and not run.is_personal:
        raise FlagError("client", f"is set, but {run.name} has one model for all clients. Drop it.")
    return None if client is None else unicodedata.normalize("NFC", str(client))


def _stored_state(engine: Engine, read: Callable[[str], np.ndarray], architecture: int) -> State:
    """The server's weights are of the first architecture."""
    state = engine.setup.state
    if not architecture:
        return engine.to_device(trees.fill(state, "state", read))
    own = trees.fill(state.algorithm, "state/algorithm", read)
    return state._replace(algorithm=engine.to_device(own))


class Clients:
    """The clients that a personal run trained."""

    def __init__(self, run: StoredRun, model: TrainedModel) -> None:
        is_serverless = run.settings.get("protocol") == "gossip"
        self._run, self._config = run, run.config([*_SECTIONS, *["protocol"] * is_serverless])
        if reason := self._reason_to_read_rows():
            self._data = run.training_data(reason, self._config.flag_needing_classes)
            self._train = self._data.train
        else:
            self._data, records = model.data, first_records(model.data.train) or {}
            self._train = _Namesakes(run.kept["client_ids"], run.kept["sizes"], records)
        self.ids = self._train.ids

    def _reason_to_read_rows(self) -> str | None:
        algorithm, name = self._config.algorithm, self._run.name
        reads_rows = algorithm.uses_client_loss or algorithm.uses_label_counts
        if reads_rows or algorithm.scores_on_rows or self._config.personalization.finetune_epochs:
            return f"In {name}, a client's model depends on its own rows"
        return None if "client_ids" in self._run.kept else f"{name} has kept no list of its clients"

    def require(self, client: str) -> None:
        if client not in self.ids:
            some = self.ids[:_MOST_IDS_COMPARED]
            hint = did_you_mean(client, some, "{!r}") or f" It has {some_of(some, 6)}."
            problem = f"is {client!r}, but {self._run.name} has no such client.{hint}"
            raise FlagError("client", problem)

    def _inputs(self) -> RoundInputs:
        """Those of the last round."""
        config, round_num = self._config, self._run.round_num
        schedules = config.client_lr_schedule, config.server_lr_schedule
        client_lr, server_lr = (np.float32(rate(max(round_num - 1, 0))) for rate in schedules)
        key = rng.key(config.training.seed, "server", round_num)
        return RoundInputs(client_lr, server_lr, np.float32(round_num), key)

    def architecture(self, client: str) -> int:
        """Its place in --client_model, or 0."""
        places = range(len(self._config.modelling.client_model) or 1)
        return dealt(places, index_of(self._train, client) or 0)

    def weights(self, ids: Sequence[str]) -> Iterator[Arrays]:
        """What these clients, of one architecture, each use in place of the shared weights."""
        run, group = self._run, self.architecture(ids[0])
        config = dataclasses.replace(self._config, architecture=group)
        network, loader, server = assembly.prepared(config, self._data)
        if not config.algorithm.pools_clients:
            loader = dataclasses.replace(loader, clients=self._train)
        config = config.fitted_to(len(loader.clients))
        setup = assembly.assemble(config, with_weights(run, network, group), loader, server)
        with (
            contextlib.closing(choice.local_engine(setup, config.execution)) as engine,
            contextlib.closing(ClientStateStore(setup.memory, _MOST_BYTES_IN_MEMORY)) as memory,
        ):
            with run.checkpoint() as checkpoint:
                state = _stored_state(engine, checkpoint.read, group)
                memory.restore(reading_group(group, checkpoint.read))
            personal = PersonalModels(config, self._train, engine, memory)
            sent = engine.broadcast(len(setup.spec.exchanges) - 1, state, self._inputs())
            yield from engine.map(
                lambda sent, client: engine.to_host(personal.weights(sent, run.round_num, client)),
                sent,
                ids,
            )
