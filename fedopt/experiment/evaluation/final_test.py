"""The test after the last round: one pass, client by client, which survives a kill."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedopt.backend import Params
from fedopt.engines import debugging
from fedopt.experiment.evaluation.evaluator import Evaluator, Scored, prefixed
from fedopt.experiment.evaluation.generation import MOST_EXAMPLES
from fedopt.experiment.evaluation.metrics import spread_over
from fedopt.experiment.evaluation.splits import in_chunks
from fedopt.experiment.evaluation.users_metrics import mean_over
from fedopt.records.journal import Journal
from fedopt.records.metrics import Row
from fedopt.rounds.messages import Broadcast, RoundInputs, State
from fedopt.rounds.rows import sliced
from fedopt.tasks.base import Examples

_SECONDS_BETWEEN_NOTES = 5

Piece = list[Scored]
"""What some rows gave. A client of a personal run has a second entry, for the shared model."""


class Final(NamedTuple):
    row: Row
    """The columns that only the last round has."""
    clients: list[dict[str, Any]]
    generations: Sequence[dict[str, str]] = ()


class _Pieces:
    """The work so far. It is noted every few seconds, and taken up again after a kill."""

    def __init__(self, journal: Journal, notes: list) -> None:
        journal.replace(notes)
        self._journal, self._last_note = journal, time.monotonic()
        self.done = [
            [Scored(*map(np.array, part)) for part in piece] for note in notes for piece in note
        ]
        self._noted = len(self.done)

    def extend(self, pieces: Iterable[Piece], progress: Callable[[int], None]) -> None:
        try:
            for piece in pieces:
                self.done.append(piece)
                if time.monotonic() - self._last_note > _SECONDS_BETWEEN_NOTES:
                    self._note()
                progress(len(self.done))
        except KeyboardInterrupt:
            self._note()
            raise

    def _note(self) -> None:
        new, self._noted = self.done[self._noted :], len(self.done)
        self._journal.append(
            [[[array.tolist() for array in part] for part in piece] for piece in new]
        )
        self._last_note = time.monotonic()


class FinalTest:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._scoring = evaluator, evaluator.scoring
        self._split = evaluator.listed

    def run(
        self,
        state: State,
        inputs: RoundInputs,
        row: Row,
        journal: Journal,
        progress: Callable[[int, int], None],
    ) -> Final:
        """`row` is the last round's. `progress` is told the clients done, and their number."""
        notes = journal.read()
        if notes and isinstance(notes[-1], dict):
            return Final(**notes[-1])
        start = time.perf_counter()
        chosen = self._split.chosen
        pieces = _Pieces(journal, notes)
        remaining = self._by_client(state, inputs, len(pieces.done))
        pieces.extend(remaining, lambda done: progress(done, len(chosen)))
        by_client = pieces.done[: len(chosen)]
        clients = self._client_rows(by_client, chosen)
        counting = set(self._evaluator.test.chosen)
        counted = [piece for i, piece in zip(chosen, by_client, strict=True) if i in counting]

        is_validation = self._evaluator.validation is self._evaluator.test
        is_evaluated = "eval/num_examples" in row
        if is_validation and is_evaluated:
            pooled = {c.removeprefix("eval/"): v for c, v in row.items() if c.startswith("eval/")}
        elif self._evaluator.personal:
            pooled = self._evaluator.metrics_of(piece[0] for piece in counted)
        else:
            pooled = self._pooled(state.weights, pieces)
            pooled |= self._evaluator.users_metrics(state.weights, self._evaluator.test)
        if self._evaluator.generation is not None:
            pooled |= mean_over([(one.sums[0].item(), one.own.item()) for one, *_ in counted])
        spread = spread_over(self._client_rows(counted, self._evaluator.test.chosen))
        columns = prefixed("test", pooled | spread | self._of_shared_model(counted))
        if is_validation and not is_evaluated:
            columns |= prefixed("eval", pooled) | {"time/eval_seconds": time.perf_counter() - start}
        elif not is_evaluated:
            columns |= self._evaluator.validate(state, inputs)
        examples = [row for one, *_ in by_client for row in one.examples.item().get("rows", ())]
        final = Final(columns, clients, examples[:MOST_EXAMPLES])
        journal.replace([final._asdict()])
        return final

    def _client_rows(self, by_client: list[Piece], chosen: list[int]) -> list[dict[str, Any]]:
        """In the order of the clients' ids, which a sample of them is not tested in."""
        ids, read = self._split.clients.ids, self._scoring.scorer.read
        pieces = dict(zip(chosen, by_client, strict=True))
        scored = ((index, pieces[index][0]) for index in sorted(pieces))
        return [{"client_id": ids[i], **read(one.sums), **one.own.item()} for i, one in scored]

    def _by_client(self, state: State, inputs: RoundInputs, done: int) -> Iterator[Piece]:
        """For all but the first `done` clients."""
        split, shared = self._split, self._evaluator

        def of_client(sent: Broadcast, index: int) -> Piece:
            evaluator = shared.of_client(split, index)
            assert evaluator.personal is not None
            own, examples = evaluator.own_weights(sent, inputs, split, index), split.examples(index)
            return [
                evaluator.with_generations(evaluator.scored_client(w, examples), w, split, index)
                for w in ([own, sent.weights] if evaluator.personal.has_shared_model else [own])
            ]

        if shared.personal:
            return self._scoring.map(of_client, shared.sent(state, inputs), split.chosen[done:])
        scores = self._scoring.map(
            lambda weights, index: shared.scored(weights, split.examples(index)),
            state.weights,
            split.chosen[done:],
        )
        if shared.generation is not None:
            scores = map(
                Scored.adding, scores, shared.generation.of_shared_model(state.weights, split, done)
            )
        return ([scored] for scored in scores)

    def _of_shared_model(self, by_client: list[Piece]) -> dict[str, float]:
        if len(by_client[0]) == 1:
            return {}
        metrics = self._evaluator.metrics_of(piece[1] for piece in by_client)
        return {f"{name}_global": v for name, v in metrics.items() if not name.startswith("num_")}

    def _pooled(self, weights: Params, pieces: _Pieces) -> dict[str, float]:
        evaluator, clients = self._evaluator, len(self._split.chosen)
        metrics = evaluator.metrics_of(piece[0] for piece in pieces.done[:clients])
        if self._split.keeps_apart:
            return metrics
        if self._adds_up_by_row(weights):
            batches = math.ceil(metrics["num_examples"] / evaluator.batch_size)
            return metrics | {"num_batches": batches}
        sizes = [int(piece[0].sums[0]) for piece in pieces.done[:clients]]
        chunks = self._chunks(sizes, len(pieces.done) - clients)
        scored = self._scoring.map(evaluator.scored, weights, chunks)
        pieces.extend(([part] for part in scored), lambda _: None)
        return evaluator.metrics_of(piece[0] for piece in pieces.done[clients:])

    def _adds_up_by_row(self, weights: Params) -> bool:
        """Not if the loss is, say, a sum over the batch. Pooling then takes its own pass."""
        rows = self._evaluator.sample_rows(4)
        parts = [rows, sliced(rows, 0, 1), sliced(rows, 1, None)]
        with debugging.unseen(self._evaluator.is_debugging):
            whole, first, rest = self._scoring.map(self._evaluator.scored, weights, parts)
        together = self._scoring.scorer.read(whole.sums)["loss"]
        apart = self._scoring.scorer.read(first.sums + rest.sums)["loss"]
        return math.isclose(together, apart, rel_tol=1e-2) or not math.isfinite(together)

    def _chunks(self, sizes: list[int], done: int) -> Iterator[Examples]:
        """The pooled rows after the first chunks, without loading the clients in those."""
        size = self._evaluator.chunk_size
        first = int(np.searchsorted(np.cumsum(sizes), done * size, "right"))
        parts = map(self._split.examples, self._split.chosen[first:])
        head = (
            sliced(part, done * size - sum(sizes[:first]), None)
            for part in itertools.islice(parts, 1)
        )
        return in_chunks(itertools.chain(head, parts), size, None)
