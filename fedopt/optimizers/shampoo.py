"""Shampoo. Its statistics and their roots are float64, as they are often close to singular."""

import math
from typing import Literal

from fedopt import SettingError, Tensor, Tree, setting, trees, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, average, filled, register

_SMALLEST_NORM = 1e-30


@register("shampoo")
class Shampoo(ElementwiseOptimizer):
    """Shampoo (Gupta et al., 2018): g preconditioned along each axis, at Adagrad's step length."""

    momentum: float = setting(0.9, "Decay of both directions' means.", at_least=0, below=1)
    gradient_norm_adjuster: Literal["adagrad", "none"] | None = setting(
        "adagrad", "Whose step gives the length: Adagrad's, or the plain gradient's."
    )
    initial_accumulator_value: float = setting(0.0, "Starting value of Adagrad's v.", at_least=0)
    start_preconditioning_steps: int = setting(
        10, "Steps without preconditioning; it fades in over as many again.", at_least=0
    )
    statistics_computation_frequency: int = setting(1, "Steps between updates of the statistics.")
    epsilon: float = setting(1e-3, "Added to Adagrad's √v.", above=0)
    matrix_epsilon: float = setting(1e-6, "Added to the statistics' eigenvalues.", above=0)
    second_moment_averaging: float = setting(
        1.0, "Decay of the statistics; 1 sums them.", at_least=0, at_most=1
    )
    fallback_to_diagonal_dim: int = setting(4096, "Longest axis to precondition.", at_least=0)
    max_any_dim: int = setting(6656, "A parameter with a longer axis gets none.", at_least=0)
    block_size: int = setting(4096, "Length of the pieces of an axis that is cut.", at_least=1)
    block_partition_threshold_size: int = setting(1_000_000, "A longer axis is cut.", at_least=1)
    exponent_multiplier: float = setting(1.0, "Scales the exponent, −1 / (2 · axes).", at_least=0)

    def validate(self) -> None:
        if self.block_size > (threshold := self.block_partition_threshold_size):
            raise SettingError(
                "block_size",
                f"is {self.block_size}, but must be at most block_partition_threshold_size, "
                f"which is {threshold}.",
            )

    def slots(self, param: Tensor) -> Tree:
        slots = {"d": xp.zeros_like(param)}
        if self.gradient_norm_adjuster == "adagrad":
            slots["v"] = filled(param, self.initial_accumulator_value)
        if len(param.shape) > 1 and 1 < max(param.shape) <= self.max_any_dim:
            slots["p"] = xp.zeros_like(param)
            slots["statistics"] = tuple(
                tuple(xp.zeros([block.shape[axis]] * 2, xp.float64) for axis in self._axes(block))
                for block in self._cut(param)
            )
        return slots

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        slots, diagonal = dict(slots), grad
        if "v" in slots:
            slots["v"] = slots["v"] + xp.square(grad)
            diagonal = grad / (xp.sqrt(slots["v"]) + self.epsilon)
        d = slots["d"] = average(slots["d"], diagonal, self.momentum)
        if "p" not in slots:
            return param - at.lr * d, slots

        blocks = self._cut(xp.astype(grad, xp.float64))
        slots["statistics"] = tuple(
            self._observe(block, statistics, at)
            for block, statistics in zip(blocks, slots["statistics"], strict=True)
        )
        whitened = list(map(self._precondition, blocks, slots["statistics"]))
        fresh = at.correction(self.momentum)
        p = (1 - fresh) * slots["p"] + fresh * xp.astype(self._join(whitened, param), param.dtype)
        slots["p"] = p
        direction = p * xp.astype(_length(d) / _length(p), param.dtype)
        if start := self.start_preconditioning_steps:
            share = xp.clip((at.count - start) / start, 0, 1)
            direction = share * direction + (1 - share) * d
        return param - at.lr * direction, slots

    def _axes(self, block: Tensor) -> list[int]:
        longest = self.fallback_to_diagonal_dim
        return [axis for axis, length in enumerate(block.shape) if 1 < length <= longest]

    def _pieces(self, length: int) -> list[int]:
        if length <= self.block_partition_threshold_size:
            return [length]
        return [min(self.block_size, length - at) for at in range(0, length, self.block_size)]

    def _cut(self, whole: Tensor) -> list[Tensor]:
        blocks = [whole]
        for axis, length in enumerate(whole.shape):
            if len(pieces := self._pieces(length)) > 1:
                blocks = [piece for block in blocks for piece in xp.split(block, pieces, axis)]
        return blocks

    def _join(self, blocks: list[Tensor], like: Tensor) -> Tensor:
        for axis in reversed(range(len(like.shape))):
            if (n := len(self._pieces(like.shape[axis]))) > 1:
                blocks = [xp.concat(blocks[i : i + n], axis) for i in range(0, len(blocks), n)]
        return blocks[0]

    def _observe(self, block: Tensor, statistics: Tree, at: Step) -> Tree:
        """A block's statistics, one matrix for each of its preconditioned axes, after this step."""
        decay, period = self.second_moment_averaging, self.statistics_computation_frequency
        observed = []
        for axis, old in zip(self._axes(block), statistics, strict=True):
            others = [other for other in range(len(block.shape)) if other != axis]
            gram = xp.tensordot(block, block, [others, others])
            new = old + gram if decay == 1 else average(old, gram, decay)
            if period > 1:
                new = xp.where(xp.equal((at.count - 1) % period, 0), new, old)
            observed.append(new)
        return tuple(observed)

    def _precondition(self, block: Tensor, statistics: Tree) -> Tensor:
        by_axis, rank = dict(zip(self._axes(block), statistics, strict=True)), len(block.shape)
        # Each turn deals with the first axis and makes it the last.
        for axis in range(rank):
            if axis in by_axis:
                exponent = -self.exponent_multiplier / (2 * len(by_axis))
                block = xp.tensordot(block, self._power(by_axis[axis], exponent), [[0], [0]])
            else:
                block = xp.permute_dims(block, [*range(1, rank), 0])
        return block

    def _power(self, matrix: Tensor, exponent: float) -> Tensor:
        # The solver raises on NaN, which would end a run where one client should be dropped.
        sound = trees.is_finite(matrix)
        values, vectors = xp.eigh(xp.where(sound, matrix, xp.zeros_like(matrix)))
        powers = (xp.maximum(values, 0) + self.matrix_epsilon) ** exponent
        powers = xp.where(sound, powers, filled(powers, math.nan))
        return xp.matmul(vectors * powers, vectors, transpose_b=True)


def _length(x: Tensor) -> Tensor:
    return xp.maximum(trees.norm(xp.astype(x, xp.float64)), _SMALLEST_NORM)
