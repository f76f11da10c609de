"""Runs a protocol round after round, and keeps what lasts from one to the next."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedopt import trees
from fedopt.errors import FlagError
from fedopt.protocols.base import Protocol
from fedopt.protocols.federation import Federation, Resources
from fedopt.records.metrics import Row
from fedopt.rounds.messages import PLACEHOLDER_INPUTS, RoundInputs, State

_PARTICIPATION = ("times_started", "updates_used")


class Round(NamedTuple):
    state: State
    row: Row
    is_finite: bool = True
    turns: Sequence[dict[str, Any]] = ()
    """For --log_clients."""


class Runner:
    """Like the clients' states, what a round leaves counts only once it is committed."""

    def __init__(self, protocol: Protocol, resources: Resources, counts_turns: bool) -> None:
        self._protocol, self._resources = protocol, resources
        self._turns: dict[str, Counter[int]] = {
            c: Counter() for c in _PARTICIPATION if counts_turns
        }
        self._is_private = resources.engine.setup.spec.row_noise is not None
        self._private_steps: Counter[int] = Counter()
        self._committed = self._staged = Federation(resources, 0, PLACEHOLDER_INPUTS, (), 0.0)
        with resources.engine.on_server():
            self._committed.kept = protocol.init(self._committed, resources.engine.setup.state)

    def train(self, round_num: int, state: State, inputs: RoundInputs) -> Round:
        """The round after the last one that was committed."""
        before, resources = self._committed, self._resources
        fed = self._staged = Federation(resources, round_num, inputs, before.kept, before.seconds)
        with resources.engine.on_server():
            state = self._protocol.run_round(fed, state)
        if not isinstance(state, State):
            raise FlagError(
                "protocol", "has a `run_round` that does not return the server's state."
            )
        if not fed.tally.summaries:
            fed.apply(state, fed.merge([]))  # A round without a step has its columns too.
        row = fed.tally.row(resources.engine.scoring.scorer, resources.cohorts.behaviour)
        if fed.has_clock:
            row["clock/seconds"] = fed.seconds
        setup = resources.engine.setup
        logged = fed.tally.turns(resources.engine.scoring.scorer) if setup.spec.logs_clients else ()
        ids = setup.loader.clients.ids
        turns = [{"round_num": round_num, "client_id": ids[c], **own} for c, own in logged]
        is_finite = fed.tally.is_finite
        if setup.spec.averages_only:  # The protocol has made this state itself.
            with resources.engine.on_server():
                is_finite = is_finite and bool(trees.is_finite(state.weights))
        return Round(state, row, is_finite, turns)

    def private_steps(self) -> Counter[int]:
        """Each client's steps of DP-SGD, up to the last round that was trained."""
        steps, loader = self._private_steps.copy(), self._resources.engine.setup.loader
        for job in self._staged.tally.replied if self._staged is not self._committed else ():
            steps[job.client] += loader.steps_for(loader.clients.size(job.client), job)
        return steps

    def commit(self) -> None:
        if self._is_private:
            self._private_steps = self.private_steps()
        if self._staged is not self._committed and self._turns:
            tally = self._staged.tally
            self._turns["times_started"].update(tally.started)
            self._turns["updates_used"].update(job.client for job in tally.replied)
        self._committed = self._staged

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """All that is committed, by name, for a checkpoint."""
        for column, counts in self._turns.items():
            yield f"population/{column}", np.array(sorted(counts.items()), np.int64)
        if self._is_private:
            yield "privacy/steps", np.array(sorted(self._private_steps.items()), np.int64)
        if self._committed.has_clock:
            yield "population/seconds", np.array(self._committed.seconds)
        yield from self._protocol.saved(self._committed)

    def restore(self, read: Callable[[str], np.ndarray], round_num: int) -> None:
        self._turns = {c: Counter(dict(read(f"population/{c}").tolist())) for c in self._turns}
        if self._is_private:
            self._private_steps = Counter(dict(read("privacy/steps").tolist()))
        fed = self._committed
        fed.round_num = round_num
        fed.seconds = read("population/seconds").item() if fed.has_clock else 0.0
        fed.kept = self._protocol.restored(fed, read)

    def with_turns(self, tested: list[dict[str, Any]], ids: Sequence[str]) -> list[dict[str, Any]]:
        """The rows of `client_metrics.csv`. Clients that trained and were not tested come last."""
        counted = {
            ids[client]: {column: counts[client] for column, counts in self._turns.items()}
            for client in sorted(self._turns.get("times_started", ()))
        }
        never = dict.fromkeys(self._turns, 0)
        rows = [row | counted.pop(row["client_id"], never) for row in tested]
        return rows + [{"client_id": name, "num_examples": 0, **c} for name, c in counted.items()]
