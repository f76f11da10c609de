"""FlexLoRA (Bai et al., 2024): the server averages the clients' products BA, and factors that anew.

A client of rank r then starts from the mean's first r singular triples, which is the best that its
rank allows. Every model scales its product by α / its rank.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from fedopt.backend import Params
from fedopt.engines.base import Engine
from fedopt.engines.sub_models import Parts, Result
from fedopt.models.base import Arrays
from fedopt.rounds.messages import Accumulator, RoundInputs, State, Summary


def factored(left: np.ndarray, right: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """U·S and Vᵀ of `left @ right`, at this rank, without forming that product."""
    (q_left, r_left), (q_right, r_right) = np.linalg.qr(left), np.linalg.qr(right.T)
    u, values, vt = np.linalg.svd(r_left @ r_right.T, full_matrices=False)
    b, a = q_left @ (u * values)[:, :rank], vt[:rank] @ q_right.T
    lacking = (0, rank - len(a))  # A layer may be smaller than the rank.
    return np.pad(b, [(0, 0), lacking]), np.pad(a, [lacking, (0, 0)])


def _squared_norm(left: np.ndarray, right: np.ndarray) -> float:
    return max(float(np.sum((left.T @ left) * (right @ right.T))), 0.0)


def _as_matrices(b: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return b.reshape(len(b), -1).astype(float), a.reshape(len(a), -1).astype(float)


class MixedRanks(Parts):
    """The kinds are ranks, and the server's model has the largest."""

    def __init__(
        self, whole: Engine, engines: Mapping[float, Engine], ranks: Sequence[int]
    ) -> None:
        super().__init__(whole, engines, ranks)
        self._rank, self._names = max(ranks), self.setup.spec.roles.params
        self._pairs = self.setup.spec.model.low_rank_pairs(self._names)

    def _start(self, kind: float, weights: Arrays, inputs: RoundInputs) -> Arrays:
        own, rank = dict(weights), int(kind)
        for a, b in self._pairs:
            own[a], own[b] = weights[a][:rank], weights[b][:, :rank] * np.float32(rank / self._rank)
        return own

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        # LAPACK's rounding depends on its threads.
        with threadpool_limits(1, "blas"):
            return super().apply(exchange, state, partial, inputs)

    def _stepped(
        self, state: State, weights: Arrays, results: Sequence[Result], inputs: RoundInputs
    ) -> tuple[State, float, Params]:
        if not (total := sum(float(result.weight) for result in results)):
            return state, 0.0, {}
        stepped: Arrays = {}
        squares = 0.0
        for a, b in self._pairs:
            old_b, old_a = _as_matrices(weights[b], weights[a])
            # The old A, at no weight, keeps directions alive that this cohort's ranks lack.
            lefts, rights = [np.zeros_like(old_b)], [old_a]
            for kind, start, _, _, each in results:
                for i, weight in enumerate(each.weight.tolist()):
                    left, right = _as_matrices(*(start[n] - each.update[n][i] for n in (b, a)))
                    lefts.append(left * (weight / total * self._rank / kind))
                    rights.append(right)
            new_b, new_a = factored(np.hstack(lefts), np.vstack(rights), self._rank)
            squares += _squared_norm(np.hstack([new_b, -old_b]), np.vstack([new_a, old_a]))
            stepped |= {a: new_a, b: new_b}
        for name in sorted(weights.keys() - stepped.keys()):
            move = sum(r.weight / total * (r.mean[name] - r.start[name]) for r in results)
            stepped[name] = weights[name] + (
                move if weights[name].dtype.kind == "f" else np.rint(move)
            )
            squares += float(np.square(move).sum()) if name in self._names else 0.0
        typed = {n: np.asarray(stepped[n], w.dtype).reshape(w.shape) for n, w in weights.items()}
        return state._replace(weights=self.to_device(typed)), math.sqrt(squares), {}
