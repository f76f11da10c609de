"""What can be put around any optimizer."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.optimizers.base import Optimizer, matched, scalar
from fedopt.settings import Settings, setting
from fedopt.trees import choose

_WINDOW = 100
_DEVIATIONS = 4
_ROUNDING = 1e-5
"""Log norms this close differ by rounding alone, however steady the window is."""


@dataclass(frozen=True)
class Transforms(Settings):
    """In order: the L2 term, the test for noise, clipping, then the optimizer at a scaled rate."""

    l2_strength: float = setting(0.0, "Adds l2_strength · w to every gradient.", at_least=0)
    clip_threshold: float = setting(0.0, "Largest global gradient norm; 0 for any.", at_least=0)
    lr_scale: float = setting(1.0, "Multiplies the learning rate.", at_least=0)
    skip_noisy: bool = setting(False, "Skip steps whose gradient norm is far from the last 100.")

    def around(self, optimizer: Optimizer) -> Optimizer:
        return optimizer if self == Transforms() else Transformed(optimizer, self)


class AdjustableTransforms(NamedTuple):
    """`Transforms` whose numbers may be tensors, and so may change after tracing."""

    l2_strength: Tensor
    clip_threshold: Tensor
    lr_scale: Tensor
    skip_noisy: bool


def _may_act(strength: Tensor) -> bool:
    return xp.is_tensor(strength) or strength > 0


@dataclass(frozen=True)
class Transformed(Optimizer):
    inner: Optimizer
    transforms: Transforms | AdjustableTransforms

    def __post_init__(self) -> None:
        """The fields are checked already, and are no flags."""

    @property
    def is_users(self) -> bool:  # type: ignore[override]
        return self.inner.is_users

    def init(self, params: Params) -> Tree:
        state = {"inner": self.inner.init(params)}
        zero = xp.zeros([], xp.int64)
        if _may_act(self.transforms.clip_threshold):
            state["clipped_steps"] = zero
        if self.transforms.skip_noisy:
            state |= {
                "skipped_steps": zero,
                "seen": zero,
                "window": xp.zeros([_WINDOW], xp.float64),
            }
        return state

    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        transforms, state = self.transforms, dict(state)
        grads, params = matched(grads, params)
        if _may_act(strength := transforms.l2_strength):
            grads = trees.add(grads, _scaled(params, strength))
        clips, skip = _may_act(transforms.clip_threshold), xp.asarray(False)
        if clips or transforms.skip_noisy:
            norm = _global_norm(grads)
        if transforms.skip_noisy:
            skip, state["window"], state["seen"] = _judge(norm, state["window"], state["seen"])
            state["skipped_steps"] = state["skipped_steps"] + xp.astype(skip, xp.int64)
        if clips:
            threshold = scalar(transforms.clip_threshold, xp.float64)
            too_long = (norm > threshold) & (threshold > 0)
            factor = xp.where(too_long, threshold / norm, xp.ones_like(norm))
            grads = _scaled(grads, factor)
            state["clipped_steps"] = state["clipped_steps"] + xp.astype(too_long & ~skip, xp.int64)
        if self.is_users and skip:  # Its state changes in place, so the step cannot be undone.
            return params, state
        stepped = self.inner.update(grads, state["inner"], params, lr * transforms.lr_scale)
        if transforms.skip_noisy and not self.is_users:
            stepped = choose(skip, (params, state["inner"]), stepped)
        params, state["inner"] = stepped
        return params, state

    def counters(self, state: Tree) -> dict[str, Tensor]:
        own = {name: count for name, count in state.items() if name.endswith("_steps")}
        return self.inner.counters(state["inner"]) | own

    def warnings(self, names: Collection[str]) -> list[str]:
        return self.inner.warnings(names)


def _scaled(tensors: Params, factor: Tensor) -> Params:
    factors = {dtype: scalar(factor, dtype) for dtype in {t.dtype for t in tensors.values()}}
    return {name: tensor * factors[tensor.dtype] for name, tensor in tensors.items()}


def _global_norm(grads: Params) -> Tensor:
    # In float32 the squares of an exploding gradient overflow, just when clipping is wanted.
    wide = {name: xp.astype(grad, xp.float64) for name, grad in grads.items()}
    return xp.astype(trees.norm(wide), xp.float64)


def _judge(norm: Tensor, window: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether to skip this step, and the window of log norms and its count afterwards."""
    value = xp.log(norm)
    # A norm of zero or infinity has no finite logarithm, and would spoil the window for good.
    usable = xp.isfinite(value)
    window = xp.where(usable, xp.concat([window[1:], value[None]], 0), window)
    seen = seen + xp.astype(usable, xp.int64)
    limit = xp.maximum(_DEVIATIONS * xp.std(window), _ROUNDING)
    unusual = xp.abs(value - xp.mean(window)) >= limit
    return ~xp.isfinite(norm) | (usable & (seen >= _WINDOW) & unusual), window, seen
