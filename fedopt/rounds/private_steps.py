"""DP-SGD (Abadi et al., 2016) on a client: an algorithm sees its rows only as noised gradients."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn, cast

from fedopt import trees, xp
from fedopt.algorithms.base import Batch, Client
from fedopt.backend import Params, Tensor, Tree, place
from fedopt.errors import FlagError
from fedopt.models.base import Regularized
from fedopt.rng import Stream
from fedopt.rounds.batches import BatchPasses, FirstPass, Loss
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, ClientState, JobData
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.rows import row_of, sliced
from fedopt.rounds.scoring import Scorer, full_mask
from fedopt.xp.dispatch import for_accelerator

# Of the gradients that are held at once. On a CPU they should stay in its cache.
_MOST_VALUES_ON_A_CPU, _MOST_VALUES_ON_A_GPU = 2**22, 2**26


def _refuse(doing: str) -> NoReturn:
    raise FlagError(
        "dp_unit",
        f"is example, but {doing}, which ε would not cover. A step may take one plain gradient, "
        "as in fedavg, fedprox and scaffold.",
    )


@dataclass(frozen=True)
class _PrivateBatch:
    """Those parts of a `Batch` that tell nothing of its rows."""

    gradient: Callable[..., Params]
    rows: Tensor
    key: Tensor

    def __getattr__(self, name: str) -> NoReturn:
        if not hasattr(Batch, name) and name not in Batch.__annotations__:
            raise AttributeError(name)
        _refuse("the algorithm reads a batch's rows or outputs")


class _PrivatePasses(BatchPasses):
    def __init__(self, expected_rows: Tensor, spec: RoundSpec, scorer: Scorer, *more: Tree) -> None:
        super().__init__(spec, scorer, *more)
        assert spec.row_noise is not None
        self._expected_rows, self._noise = expected_rows, spec.row_noise

    def batch(self, x: Tree = None, y: Tensor = None) -> Batch:
        key = xp.random.fold_in(self._key, Stream.BATCH)
        return cast(Batch, _PrivateBatch(self._noised_gradient, self._expected_rows, key))

    def _noised_gradient(
        self, params: Params, loss: Loss | None = None, has_aux: bool = False
    ) -> Params:
        if loss is not None:
            _refuse("the algorithm has a loss of its own")
        if self.first is not None or xp.control.scope() != self._scope:
            _refuse("the algorithm takes several gradients of one batch")
        watched = {**params, **self._personal}
        total, metrics = self._clipped_sum(watched)
        deviation, key = math.prod(self._noise), xp.random.fold_in(self._key, Stream.ROW_NOISE)
        grads = {}
        for number, name in enumerate(sorted(total)):
            noise = xp.random.normal(total[name].shape, xp.random.fold_in(key, number))
            grads[name] = (total[name] + deviation * noise) / self._expected_rows
        if self._model.penalty({**self._weights, **watched}) is not None:
            # It depends on no row.
            of_penalty, _ = xp.gradient(
                lambda w: (self._model.penalty(self._weights | w), ()), watched
            )
            grads = trees.add(grads, of_penalty)
        personal = {name: grads.pop(name) for name in self._personal}
        self.first = FirstPass({}, self._scorer.as_one_batch(metrics), personal)
        return grads

    def _clipped_sum(self, params: Params) -> tuple[Params, Tensor]:
        """Of the rows' gradients, and of their metrics. No row meets another in the model."""
        stacks = self._model.can_stack(place.get().backend)
        room = _MOST_VALUES_ON_A_GPU if for_accelerator.get() else _MOST_VALUES_ON_A_CPU
        size = sum(math.prod(param.shape) for param in params.values())
        at_once = max(room // size, 1) if stacks else 1

        def add(number: Tensor, rows: Tree, so_far: Tree) -> Tree:
            key = xp.random.fold_in(self._key, number)
            if at_once > 1:
                grads, metrics = xp.control.map_rows(
                    lambda *one: self._of_row(params, *one), rows, key
                )
            else:
                grads, metrics = row_of(self._of_row(params, rows, key), None)
            return trees.add(so_far, (self._clipped(grads), xp.sum(metrics, 0)))

        nothing = trees.zeros_like(params), self._scorer.zero()
        rows = self._x, self._y, self._mask
        return self._model.fold_batches(add, nothing, rows, at_once, None, self._key)

    def _of_row(self, params: Params, row: Tree, key: Tensor) -> tuple[Params, Tensor]:
        """`row` is a batch of one."""
        x, y, mask = row

        def objective(watched: Params, others: Params) -> tuple[Tensor, Tensor]:
            outputs, _ = self._model.forward({**others, **watched}, x, key)
            outputs, added = outputs if isinstance(outputs, Regularized) else (outputs, 0.0)
            score = self._model.score(outputs, y, mask)
            return score.loss + added, self._scorer.pack(score, xp.ones([]))

        if self._turn.is_pure:
            return self._turn.gradient(0, objective, params, self._weights)
        # A fresh module, so that it carries nothing from one row to the next.
        turn = self._model.turn(self._weights)
        own = turn.own(params)
        result = turn.gradient(0, objective, own, self._weights)
        if any(xp.any(xp.abs(own[name] - params[name]) > 0) for name in params):
            _refuse("the module changes its own weights as it reads a row")
        turn.end(frozen=self._weights.keys())
        return result

    def _clipped(self, grads: Params) -> Params:
        """Their sum over the first axis. A row whose gradient is not finite adds nothing."""
        flat = {n: xp.reshape(g, [-1, math.prod(g.shape[1:])]) for n, g in grads.items()}
        norms = xp.sqrt(sum(xp.sum(xp.square(rows), 1) for rows in flat.values()))
        is_finite = xp.isfinite(norms)
        factors = xp.where(is_finite, xp.minimum(self._noise.clip_norm / (norms + 1e-6), 1.0), 0.0)

        def zeroed(parts: Params) -> Params:
            return {name: xp.where(is_finite[:, None], rows, 0.0) for name, rows in parts.items()}

        flat = trees.when(~xp.all(is_finite), zeroed, flat)
        return {
            name: xp.reshape(xp.matmul(factors[None], rows), list(grads[name].shape[1:]))
            for name, rows in flat.items()
        }


class PrivateSide(ClientSide):
    """Its batches end where `work.ends` says. The algorithm is told only their expected sizes."""

    def _expected_rows(self, size: Tensor) -> Tensor:
        return xp.minimum(xp.astype(size, xp.float32), float(self.spec.batch_size))

    def client(
        self, sent: Broadcast, work: JobData, memory: ClientState, rows: Tensor = None
    ) -> Client:
        steps = xp.astype(xp.rows(work.ends), xp.float32)
        expected = xp.astype(steps * self._expected_rows(work.num_examples), xp.int32)
        return super().client(sent, work, memory, expected).replace(steps=steps)

    def steps(
        self, sent: Broadcast, client: Client, work: JobData, memory: ClientState
    ) -> Progress:
        turn, rows = self.spec.model.turn((sent, memory)), (work.x, work.y, full_mask(work.y))

        def take_step(number: Tensor, so_far: Tree) -> Tree:
            start, progress = so_far
            batch, key = (
                sliced(rows, start, work.ends[number]),
                xp.random.step_key(work.key, number),
            )
            return work.ends[number], self.step(sent, client, progress, batch, key, turn)

        start = work.ends[0] * 0, self.begin(sent, client, memory)
        return xp.loop(xp.rows(work.ends), take_step, start)[1]

    def _passes(self, client: Client, *arguments: Tree) -> BatchPasses:
        return _PrivatePasses(self._expected_rows(client.size), self.spec, self.scorer, *arguments)
