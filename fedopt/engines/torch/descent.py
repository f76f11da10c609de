"""Plain SGD on weights that a client owns, in place.

A dense layer's step is W −= lr · gᵀx, for its inputs x and the gradient g of its outputs. One
matmul does that where W lies, so the gradient of W is never stored, nor a new W.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from fedopt import nest, xp
from fedopt.algorithms.base import Client, Exchange
from fedopt.backend import Params, Tensor, Tree
from fedopt.models.turn import Turn
from fedopt.registry import is_built_in
from fedopt.rounds.batches import BatchPasses
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, ClientState
from fedopt.rounds.private_steps import PrivateSide
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.scoring import Scorer
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.torch import torch
from fedopt.xp.torch.control import is_stacked

linear = torch.nn.functional.linear

_LARGE_KERNEL = 100_000


class _Product(NamedTuple):
    """A use of a matrix of weights."""

    weight: Tensor
    """With a row for each output, as `nn.Linear` has it."""
    inputs: Tensor
    outputs: Any
    """Their place in the backward pass, which stays if they are changed in place."""


class _NotingProducts(torch.overrides.TorchFunctionMode):
    """Takes the matrices of dense layers out of the backward pass."""

    def __init__(self, watched: Collection[Tensor]) -> None:
        super().__init__()
        self._watched = set(map(id, watched))
        self.products: list[_Product] = []
        self.detached: set[int] = set()

    def __torch_function__(self, call: Any, types: Any, args: tuple = (), kw: Any = None) -> Any:
        if call is torch.Tensor.detach or call is torch.detach:
            self.detached.add(id(args[0]))
        if (call is linear or call is torch.addmm) and len(args) == 3 and not kw:
            x, weight, bias = args if call is linear else (*args[1:], args[0])
            if self._can_leave_out(weight, x, bias):
                return self._product(
                    x, weight.detach() if call is linear else weight.detach().T, bias
                )
        return call(*args, **(kw or {}))

    def _can_leave_out(self, weight: Tensor, x: Tensor, bias: Tensor | None) -> bool:
        is_traced = x.requires_grad or (bias is not None and bias.requires_grad)
        is_plain = torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        is_layer = weight.ndim == 2 and (bias is None or bias.ndim == 1)
        return id(weight) in self._watched and is_traced and is_plain and is_layer

    def _product(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rows = x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
        outputs = linear(rows, weight, bias)
        edge = torch.autograd.graph.get_gradient_edge(outputs)
        self.products.append(_Product(weight, rows.detach(), edge))
        return outputs if x.ndim == 2 else outputs.view(*x.shape[:-1], -1)


class _Descending(Turn):
    """Its `gradient` takes the step too, and gives the new weights."""

    def __init__(self, lr: Tensor) -> None:
        super().__init__()
        self._lr = lr
        self._stepped: set[int] = set()

    def gradient(
        self,
        number: int,
        objective: Callable[[Params, Params], tuple[Tensor, Tree]],
        params: Params,
        others: Params,
    ) -> Tree:
        if is_stacked.get():
            grads, more = super().gradient(number, objective, params, others)
            return {n: xp.descend(w, grads[n], self._lr) for n, w in params.items()}, more
        watched = {name: weight.detach().requires_grad_() for name, weight in params.items()}
        with torch.enable_grad(), _NotingProducts(watched.values()) as noted:
            loss, more = objective(watched, others)
        for name, weight in watched.items():
            # The backward pass may read a detached one after its gradient is complete.
            is_large_kernel = weight.ndim > 2 and weight.numel() >= _LARGE_KERNEL
            if is_large_kernel and id(weight) not in noted.detached:
                weight.register_hook(functools.partial(self._step_at_once, params[name]))
        if loss.requires_grad:
            wanted = [*watched.values(), *(product.outputs for product in noted.products)]
            grads = torch.autograd.grad(loss, wanted, allow_unused=True)
            self._step(params.values(), grads[: len(params)], noted.products, grads[len(params) :])
        return params, nest.map_leaves(torch.Tensor.detach, more)

    def _step_at_once(self, weight: Tensor, grad: Tensor | None) -> Tensor | None:
        """So that the gradients of all the layers are never held together."""
        if grad is None:
            return None
        weight.addcmul_(grad, self._lr, value=-1)
        self._stepped.add(id(weight))
        return grad.new_zeros(()).expand_as(grad)

    def _step(self, weights: Tree, grads: Tree, products: list[_Product], of_outputs: Tree) -> None:
        for product, grad in zip(products, of_outputs, strict=True):
            if grad is not None:
                product.weight.addmm_((grad * self._lr).T, product.inputs, alpha=-1)
        for weight, grad in zip(weights, grads, strict=True):
            if grad is not None and id(weight) not in self._stepped:
                weight.addcmul_(grad.to_dense(), self._lr, value=-1)


class DescendingSide(ClientSide):
    def begin(self, sent: Broadcast, client: Client, memory: ClientState) -> Progress:
        start = super().begin(sent, client, memory)
        if is_stacked.get():
            return start
        kernels = self.spec.model.turn(()).channels_last

        def owning(local: Tree) -> Tree:
            layouts = {True: torch.channels_last, False: torch.contiguous_format}
            own = {n: w.clone(memory_format=layouts[n in kernels]) for n, w in local.params.items()}
            return local._replace(params=own)

        personal = start.personal and owning(start.personal)
        return start._replace(local=owning(start.local), personal=personal)

    def step(
        self,
        sent: Broadcast,
        client: Client,
        progress: Progress,
        batch: Tree,
        key: Tensor,
        turn: Turn,
    ) -> Progress:
        local, personal = progress.local, progress.personal
        own = personal.params if personal else {}
        weights = {**sent.weights, **progress.statistics}
        passes = BatchPasses(
            self.spec, self.scorer, weights, own, batch, key, _Descending(client.lr)
        )
        local = local._replace(params=passes.batch().gradient(local.params))
        assert passes.first is not None
        moved, metrics, own = passes.first
        statistics = {name: moved[name] for name in progress.statistics}
        personal = personal and personal._replace(params=own)
        return Progress(local, personal, statistics, progress.metrics + metrics)


def side_for(spec: RoundSpec, exchange: Exchange, scorer: Scorer, stacked: bool) -> ClientSide:
    """On a GPU, one client's step is quicker as the optimizer takes it, on joined weights."""
    if spec.row_noise:
        return PrivateSide(spec, exchange, scorer)
    # The optimizer's count stands still here, and a plug-in's `end` might read it.
    is_ours = is_built_in(type(exchange))
    is_plain = is_ours and exchange.takes_plain_steps and spec.client_optimizer.is_plain_descent
    is_pure = is_plain and exchange.trains_personal_weights and spec.model.turn(()).is_pure
    descends = is_pure and (stacked or not for_accelerator.get())
    return (DescendingSide if descends else ClientSide)(spec, exchange, scorer)
