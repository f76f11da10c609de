"""The optimizer interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.registry import Registry
from fedopt.settings import Settings
from fedopt.xp.dispatch import without_autograph


@dataclass(frozen=True)
class Optimizer(Settings, ABC):
    """Two pure functions. The state is tensors, nested in dicts and tuples.

    One class serves clients and the server. Most rules treat each tensor on its own, and are
    shorter as an `ElementwiseOptimizer`.

        optimizer = fedopt.optimizers.get("adam", beta_2=0.99)
        state = optimizer.init(params)
        params, state = optimizer.update(grads, state, params, 0.01)
    """

    stackable: ClassVar[bool] = False
    """Whether its steps can be batched over several clients: they have no loop or branch."""
    is_linear: ClassVar[bool] = False
    """Whether its moves are a fixed combination of the gradients, as FedNova needs."""
    forgets_weights: ClassVar[bool] = False
    """Whether it computes the weights from its state, so that Mime cannot hold the state still."""
    is_users: ClassVar[bool] = False
    """Whether it stands for a `torch.optim` optimizer of the user's."""
    run_defaults: ClassVar[Mapping[str, Any]] = {}
    """Fields whose defaults differ in a run, as their source's would hardly train there."""
    server_defaults: ClassVar[Mapping[str, Any]] = {}
    """Likewise, on the server alone."""

    @classmethod
    def defaults_in_run(cls, side: str) -> dict[str, Any]:
        """By field. A subclass that declares a field anew keeps its own default."""
        defaults: dict[str, Any] = {}
        for owner in map(vars, reversed(cls.__mro__)):
            defaults = {name: value for name, value in defaults.items() if name not in owner}
            defaults |= owner.get("run_defaults", {})
            defaults |= owner.get("server_defaults", {}) if side == "server" else {}
        return defaults

    @property
    def is_plain_descent(self) -> bool:
        """Whether a step is w −= lr · g, which an engine may then take in place."""
        return False

    @abstractmethod
    def init(self, params: Params) -> Tree:
        """The state before the first step."""

    @abstractmethod
    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        """The parameters and the state after one step."""

    def for_model(
        self, shapes: Mapping[str, Collection[int]], outer: Collection[str]
    ) -> "Optimizer":
        """The optimizer that a run uses. `outer` names the embeddings and the last layer."""
        return self

    def counters(self, state: Tree) -> dict[str, Tensor]:
        """Running counts of events, such as clipped steps, that belong in the metrics."""
        return {}

    def warnings(self, names: Collection[str]) -> list[str]:
        """What looks like a mistake in the settings, given the names of the parameters."""
        return []


class Step(NamedTuple):
    """Where an elementwise update stands."""

    lr: Tensor
    count: Tensor
    """1 in the first step, in the parameter's type."""
    name: str
    """The parameter's name."""

    def correction(self, beta: float) -> Tensor:
        """1 − β^count, computed so that it keeps its digits for β near 1."""
        return -xp.expm1(self.count * (math.log(beta) if beta else -math.inf))


@dataclass(frozen=True)
class ElementwiseOptimizer(Optimizer):
    """An optimizer that treats each parameter tensor on its own. Write `slots` and `step`."""

    stackable: ClassVar[bool] = True
    is_pointwise: ClassVar[bool] = False
    """Whether each number steps on its own, with no name or norm, so that tensors can be joined."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A subclass may compute anything, so it must make this claim itself.
        cls.is_pointwise = vars(cls).get("is_pointwise", False)

    def slots(self, param: Tensor) -> Tree:
        """One parameter's state before the first step."""
        return ()

    @abstractmethod
    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step, /) -> tuple[Tensor, Tree]:
        """One parameter and its state after a step."""

    @without_autograph
    def init(self, params: Params) -> Tree:
        slots = {name: self.slots(xp.asarray(param)) for name, param in params.items()}
        return {"count": xp.zeros([], xp.int64), "slots": slots}

    @without_autograph
    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        grads, params = matched(grads, params)
        count = state["count"] + 1
        scalars = {
            dtype: (scalar(lr, dtype), xp.astype(count, dtype))
            for dtype in {param.dtype for param in params.values()}
        }
        if self.is_pointwise and len(scalars) == 1 and (flat := trees.fusing(params)):
            at = Step(*next(iter(scalars.values())), "")
            stepped, slots = self._joined_step(flat, params, grads, state["slots"], at)
            return stepped, {"count": count, "slots": slots}
        stepped, slots = {}, {}
        for name, param in params.items():
            at = Step(*scalars[param.dtype], name)
            before = state["slots"][name]
            result = self.step(param, grads[name], before, at)
            self._check_step(result, param, before)
            stepped[name], slots[name] = result
        return stepped, {"count": count, "slots": slots}

    def _joined_step(
        self, flat: ModuleType, params: Params, grads: Params, slots: Tree, at: Step
    ) -> tuple[Params, Tree]:
        each = [(param, grads[name], slots[name]) for name, param in params.items()]
        param, grad, state = trees.map_leaves(flat.joined, *each)
        result = self.step(param, grad, state, at)
        parts = trees.map_leaves(lambda whole: iter(flat.parted(whole, [*params.values()])), result)
        after = {name: trees.map_leaves(next, parts) for name in params}
        return {n: one[0] for n, one in after.items()}, {n: one[1] for n, one in after.items()}

    def _check_step(self, result: Any, param: Tensor, slots: Tree) -> None:
        """Names the usual slips in a user's `step`, which would otherwise be blamed on our loop."""
        step = f"{type(self).__name__}.step"
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"{step} must return a pair: the parameter, and its slots.")
        if not xp.has_shape(param, result[0].shape):
            shapes = f"{tuple(param.shape)} into {tuple(result[0].shape)}"
            raise ValueError(f"{step} turned a parameter of shape {shapes}.")
        if not trees.leaves(slots) and trees.leaves(result[1]):
            raise TypeError(f"{step} returns state, but its class lacks the method slots.")


def matched(grads: Params, params: Params) -> tuple[Params, Params]:
    """Both as tensors, once each gradient is known to fit its parameter."""
    if unmatched := grads.keys() ^ params.keys():
        raise InputError(f"grads and params differ in the names {sorted(unmatched)}.")
    params = {name: xp.asarray(param) for name, param in params.items()}
    grads = {name: xp.asarray(grads[name], params[name].dtype) for name in params}
    for name, param in params.items():
        if not xp.has_shape(param, grads[name].shape):
            ours, theirs = tuple(param.shape), tuple(grads[name].shape)
            raise InputError(f"{name} has the shape {ours}, but its gradient has {theirs}.")
    return grads, params


def scalar(value: Tensor, dtype: Any) -> Tensor:
    """A number or a tensor in this type."""
    return xp.asarray(value, dtype)


def zeros(param: Tensor, *names: str) -> dict[str, Tensor]:
    return {name: xp.zeros_like(param) for name in names}


def average(mean: Tensor, value: Tensor, decay: float) -> Tensor:
    """A moving average after one more value."""
    return decay * mean + (1 - decay) * value


def moments(slots: Tree, grad: Tensor, beta_1: float, beta_2: float) -> tuple[Tensor, Tensor]:
    """Adam's m and v after one more gradient."""
    return average(slots["m"], grad, beta_1), average(slots["v"], xp.square(grad), beta_2)


def filled(param: Tensor, value: float) -> Tensor:
    """A tensor like `param` that holds `value` everywhere."""
    return xp.full(param.shape, value, param.dtype)


def shrink(x: Tensor, amount: Tensor) -> Tensor:
    """Moves `x` towards zero by `amount`, and no further."""
    return xp.sign(x) * xp.maximum(xp.abs(x) - amount, 0)


registry: Registry[Optimizer] = Registry("optimizer", Optimizer, "fedopt.optimizers")
