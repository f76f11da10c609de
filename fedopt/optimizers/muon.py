import dataclasses
import fnmatch
import glob
import math
from collections.abc import Collection, Mapping

from fedopt import InputError, Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, average, moments, register, zeros

_ITERATIONS = 5
_A, _B, _C = 3.4445, -4.7750, 2.0315
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.95, 1e-10


def orthogonalized(matrix: Tensor) -> Tensor:
    """Newton–Schulz steps, which take each singular value to between about 0.7 and 1.2."""
    if matrix.shape[0] > matrix.shape[1]:
        return xp.permute_dims(orthogonalized(xp.permute_dims(matrix, [1, 0])), [1, 0])
    x = matrix / (xp.sqrt(xp.sum(xp.square(matrix))) + 1e-7)
    for _ in range(_ITERATIONS):
        square = xp.matmul(x, x, transpose_b=True)
        x = _A * x + xp.matmul(_B * square + _C * xp.matmul(square, square), x)
    return x


@register("muon")
class Muon(ElementwiseOptimizer):
    """Muon (Jordan et al., 2024): hidden matrices step along their orthogonalized momentum.

    The step is lr · √max(1, outputs / inputs) times that of Nesterov's momentum, orthogonalized.
    Vectors use AdamW, and in a run so do embeddings and the last layer. A weight whose name holds
    `kernel` has its outputs on its last axis, as in Keras. Any other has them first, as in PyTorch.
    """

    momentum: float = setting(0.95, "Decay of m, the mean of g.", at_least=0, below=1)
    weight_decay: float = setting(0.0, "Decoupled weight decay.", at_least=0)
    adamw_rate_ratio: float = setting(
        0.015, "AdamW's rate as a share of Muon's; 3e-4 beside 0.02.", at_least=0
    )
    adamw_weights: tuple[str, ...] = setting((), "A glob; further weights that use AdamW.")

    def _is_hidden(self, name: str, shape: Collection[int]) -> bool:
        is_listed = any(fnmatch.fnmatchcase(name, pattern) for pattern in self.adamw_weights)
        return len(shape) > 1 and not is_listed

    def for_model(self, shapes: Mapping[str, Collection[int]], outer: Collection[str]) -> "Muon":
        for pattern in self.adamw_weights:
            if not any(fnmatch.fnmatchcase(name, pattern) for name in shapes):
                raise InputError(f"Muon's adamw_weights has {pattern!r}, which matches no weight.")
        listed = (*self.adamw_weights, *map(glob.escape, sorted(outer)))
        changes: dict[str, Tree] = {"adamw_weights": listed}
        fitted = dataclasses.replace(self, **changes)
        if not any(fitted._is_hidden(name, shape) for name, shape in shapes.items()):
            raise InputError(
                "Muon is for hidden layers' matrices, and this model trains none, so it would be "
                "adamw. Use that, or a model with a hidden layer."
            )
        return fitted

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "m", "v")

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        if not self._is_hidden(at.name, param.shape):
            m, v = moments(slots, grad, _BETA_1, _BETA_2)
            root = xp.sqrt(v / at.correction(_BETA_2))
            u = m / at.correction(_BETA_1) / (root + _EPSILON) + self.weight_decay * param
            return param - at.lr * self.adamw_rate_ratio * u, {"m": m, "v": v}
        m = average(slots["m"], grad, self.momentum)
        ahead = average(m, grad, self.momentum)
        is_kernel = "kernel" in at.name
        outputs = param.shape[-1 if is_kernel else 0]
        inputs = math.prod(param.shape) // outputs
        matrix = xp.reshape(ahead, [inputs, outputs] if is_kernel else [outputs, inputs])
        u = xp.reshape(orthogonalized(matrix), param.shape) * math.sqrt(max(1, outputs / inputs))
        return param - at.lr * (u + self.weight_decay * param), {"m": m, "v": slots["v"]}
