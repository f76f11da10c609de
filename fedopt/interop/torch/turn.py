"""A client's turn with a module that may change its own weights, buffers or attributes."""

from collections.abc import Callable, Collection

from fedopt import nest, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.interop.torch.module import Copy, FunctionalModule, in_training
from fedopt.models.turn import Turn
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import torch


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class ModuleTurn(Turn):
    """The module writes straight into the client's weights, as in a plain loop.

    A step's second gradient has a module of its own, and so on, as Ditto's second model needs.
    """

    is_pure = False

    def __init__(self, module: FunctionalModule, shared: Tree) -> None:
        super().__init__()
        self._module = module
        self._shared = {_storage(leaf) for leaf in nest.leaves(shared) if torch.is_tensor(leaf)}
        self._copies: list[Copy] = []
        self._borrowed: dict[str, tuple[Tensor, Tensor]] = {}

    def own(self, tree: Tree) -> Tree:
        return nest.map_leaves(lambda leaf: leaf.clone() if torch.is_tensor(leaf) else leaf, tree)

    def gradient(
        self,
        number: int,
        objective: Callable[[Params, Params], tuple[Tensor, Tree]],
        params: Params,
        others: Params,
    ) -> Tree:
        if number == len(self._copies):
            self._copies.append(self._module.fresh_copy())
        copy = self._copies[number]
        params = {n: w.clone() if _storage(w) in self._shared else w for n, w in params.items()}
        others = {n: self._own_other(n, w) for n, w in others.items() if n not in params}

        def watching(watched: Params) -> tuple[Tensor, Tree]:
            result = objective(watched, others)
            for name, weight in copy.weights().items():
                is_weight = name not in self._module.statistics and weight is not None
                if is_weight and weight.requires_grad != (name in params):
                    raise InputError(
                        f"The module switches `requires_grad` of `{name}` as it runs, but the "
                        "weights that train are fixed for a run. Detach the weight or its result."
                    )
            return result

        with setting(in_training, copy):
            result = xp.gradient(watching, params)
        # Only now, as the backward pass may have read the values that were replaced.
        given = params | others
        for name, weight in copy.weights().items():
            if name not in self._module.statistics:
                now = self._module.kept(name, weight)
                if now.data_ptr() != given[name].data_ptr():
                    given[name].copy_(now)
        return result

    def _own_other(self, name: str, weight: Tensor) -> Tensor:
        """The server's weights that are not being trained are copied once in a turn."""
        if name in self._module.statistics or _storage(weight) not in self._shared:
            return weight
        if name not in self._borrowed:
            self._borrowed[name] = weight, weight.clone()
        return self._borrowed[name][1]

    def end(self, frozen: Collection[str]) -> None:
        for name, (before, now) in self._borrowed.items():
            if name in frozen and not torch.allclose(before, now, 0, 0, equal_nan=True):
                raise InputError(
                    f"The module changes `{name}`, which is frozen, and so is never sent to the "
                    "server. To have it averaged, make it a buffer of finite floats: "
                    "`register_buffer`. To keep it within a client's turn, add persistent=False."
                )
