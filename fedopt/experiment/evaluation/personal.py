"""Finds the model that each evaluated client would use."""

import bisect
import dataclasses
import logging

from fedopt.backend import Params
from fedopt.data.clients import ClientData
from fedopt.engines import runtime
from fedopt.engines.base import Engine
from fedopt.errors import InputError
from fedopt.flags.config import Config
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Broadcast, JobData
from fedopt.rounds.rows import sliced
from fedopt.rounds.state_store import ClientStateStore

_log = logging.getLogger(__name__)


def index_of(clients: ClientData, client_id: str) -> int | None:
    index = bisect.bisect_left(clients.ids, client_id)
    return index if index < len(clients) and clients.ids[index] == client_id else None


class PersonalModels:
    def __init__(
        self, config: Config, train: ClientData, engine: Engine, memory: ClientStateStore
    ) -> None:
        self._train, self._engine, self._memory = train, engine, memory
        self._epochs = config.personalization.finetune_epochs
        setup, loader = engine.setup, engine.setup.loader
        self._reads_rows = bool(self._epochs) or loader.gives_data or loader.counts_labels
        self._reads_rows |= config.algorithm.scores_on_rows
        self.has_shared_model = config.algorithm.has_shared_model and not setup.spec.roles.personal
        self._has_own_weights = bool(setup.spec.roles.personal)
        self._starts = setup.state.weights if config.modelling.client_model else None
        """In place of the server's weights, which are of the first architecture."""
        self._is_pooled = config.algorithm.pools_clients
        self._loader = dataclasses.replace(
            loader,
            clients=train,
            epochs=max(self._epochs, 1),
            steps=None,
            max_records=None,
            shuffle_buffer=config.task.shuffle_buffer,
            purpose="finetuning ",
        )

    def has_model(self, client_id: str) -> bool:
        """Not if it never trains, and some weights are trained by each client alone."""
        index = index_of(self._train, client_id)
        return not self._has_own_weights or (index is not None and self._train.size(index) > 0)

    def check(self, name: str, clients: ClientData, chosen: list[int]) -> None:
        """Refuses a split with no training client in it, and warns of any that are not."""
        unseen = sum(index_of(self._train, clients.ids[index]) is None for index in chosen)
        if unseen == len(chosen):
            raise InputError(
                f"A personal method scores each client with its own model, but none of the {name} "
                f"clients, such as {clients.ids[chosen[0]]!r}, is among the training clients. Use "
                "data in which each client has held-out rows, or make such by --partition."
            )
        if unseen:
            fate = "left out" if self._has_own_weights else "scored with the shared model"
            message = "%d of the %d %s clients have no training rows, and are %s."
            _log.warning(message, unseen, len(chosen), name, fate)

    def weights(self, sent: Broadcast, round_num: int, client_id: str) -> Params:
        """For a function that `Scoring.map` calls."""
        index = index_of(self._train, client_id)
        memory = (
            self._memory.initial if index is None or self._is_pooled else self._memory.get(index)
        )
        if self._starts is not None:
            sent = sent._replace(
                weights=runtime.of(self._engine.setup.backend).placed(self._starts)
            )
        if memory.node and index is None:
            mean = self._engine.to_host({name: sent.weights[name] for name in memory.node.weights})
            memory = memory._replace(node=memory.node._replace(weights=mean))
        return self._engine.scoring.personal_weights(sent, self._work(round_num, index), memory)

    def _work(self, round_num: int, index: int | None) -> JobData:
        size = 0 if index is None else self._train.size(index)
        if index is not None and size and self._reads_rows:
            return self._loader.load(round_num, Job(index))
        sample = self._engine.setup.sample
        x, y, data = sliced((sample.x, sample.y, sample.data), 0, 0)
        counts = [0] * len(sample.label_counts)
        facts = JobData.facts_of(-1 if index is None else index, size, 1, counts)
        return sample._replace(x=x, y=y, facts=facts, data=data)
