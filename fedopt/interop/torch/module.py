"""Calls a module with given weights, from several threads at once.

A pure module has one copy for each thread. The weights are put into it for a call, and are never
copied: `torch.func.functional_call` does the same, but searches for their places anew each time.
Any other module gets a fresh copy, with weights of its own, for each client's turn and for each
batch that it scores.
"""

import contextlib
import contextvars
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fedopt import nest
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines.torch import draws
from fedopt.errors import InputError, cause_of
from fedopt.interop.torch import building, layers
from fedopt.models.base import Arrays
from fedopt.models.features import note_features, wants_features
from fedopt.xp.torch import device, torch
from fedopt.xp.torch.arrays import to_numpy
from fedopt.xp.torch.control import is_stacked

_EVERYWHERE = frozenset({"device", "host"})


@dataclass(frozen=True)
class ModuleProperties:
    """What a module does in a forward pass. The defaults are right for any module."""

    changes_itself: bool = True
    """Whether it may write to its weights or attributes, apart from its norm layers' statistics."""
    draws: frozenset[str] = _EVERYWHERE
    """Where it draws in training: see `NotingDraws`."""
    draws_in_evaluation: frozenset[str] = _EVERYWHERE
    has_keyed_dropout: bool = False
    """Whether its dropout is ours, and so no part of `draws`."""
    changes_inputs: bool = True
    by_keywords: bool = False
    channels_last: bool = False
    """Whether it still works if its convolutions give that layout, which is quicker on a CPU."""
    head: str | None = None
    """The last layer with weights, if all other weights act through it."""
    last_operator: str | None = None
    """The sigmoid or softmax, if its outputs in training come from one."""
    outputs: Tensor = None
    """For a few rows, in evaluation."""
    call: building.Caller | None = None
    """If it is not simply called on the inputs."""


def named_weights(module: Any) -> tuple[Params, dict[str, str]]:
    """The tensors of `state_dict()` by their first names, and each further name with its first."""
    weights: Params = {}
    tied: dict[str, str] = {}
    first_names: dict[int, str] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.Tensor):
            first = first_names.setdefault(id(tensor), name)
            if first == name:
                weights[name] = tensor
            else:
                tied[name] = first
    return weights, tied


def _slots(module: Any) -> Iterator[tuple[Any, Any, str]]:
    """The layer, dict and key of each parameter and buffer, in an order that copies share."""
    for layer in module.modules():
        for holder in (layer._parameters, layer._buffers):
            yield from ((layer, holder, key) for key, held in holder.items() if held is not None)


def _statistics(module: Any, weights: Params, changes_itself: bool) -> tuple[str, ...]:
    """The buffers that may move, and that have a mean."""
    if changes_itself:
        moving = {name for name, _ in module.named_buffers()}
    else:
        moving = building.running_statistics(module.train())
    return tuple(
        name
        for name, tensor in weights.items()
        if name in moving and tensor.dtype.is_signed and bool(tensor.isfinite().all())
    )


class Copy:
    """A module's layers and attributes, on one device, with places for its weights."""

    def __init__(self, skeleton: Any, names: list[str | None]) -> None:
        self.module = building.copy_of(skeleton)
        self._places = []
        for name, (_, holder, key) in zip(names, _slots(self.module), strict=True):
            if name is None:
                holder[key] = holder[key].to(device())
            else:
                self._places.append((name, holder, key))
        layers.adapt(self.module)
        self._training: bool | None = None

    def prepare(self, weights: Params, training: bool) -> None:
        for name, holder, key in self._places:
            holder[key] = weights[name]
        # After the weights are in, as a module may merge an adapter into them for evaluation.
        if self._training != training:
            self.module.train(training)
            self._training = training

    def weights(self) -> Params:
        """As they are now: a module may replace a tensor, as well as change it."""
        return {name: holder[key] for name, holder, key in self._places}


in_training: contextvars.ContextVar[Copy | None] = contextvars.ContextVar("copy", default=None)
"""The copy that a client's turn is training. The turn owns the weights that it passes."""


def _stand_in(tensor: Tensor) -> Tensor:
    empty = tensor.new_empty([0] * tensor.ndim, device="cpu", requires_grad=False).detach()
    return torch.nn.Parameter(empty, False) if isinstance(tensor, torch.nn.Parameter) else empty


class FunctionalModule:
    def __init__(self, module: Any, properties: ModuleProperties) -> None:
        weights, self.tied = named_weights(module)
        self.properties = properties
        self.statistics = _statistics(module, weights, properties.changes_itself)
        self._shapes = {name: tensor.shape for name, tensor in weights.items()}
        untrained = [name for name, tensor in weights.items() if not tensor.requires_grad]
        self.frozen = tuple(name for name in untrained if name not in self.statistics)
        kernels = [n for n, t in weights.items() if t.ndim == 4 and n not in untrained]
        self.kernels = kernels if properties.channels_last else []
        """Those that a CPU takes with their channels last."""
        self._skeleton = building.copy_of(module, {id(t): _stand_in(t) for t in weights.values()})
        self._copies = threading.local()
        names = {id(tensor): name for name, tensor in weights.items()}
        slots = [(layer, names.get(id(holder[key]))) for layer, holder, key in _slots(module)]
        self._names = [name for _, name in slots]
        head = (
            [] if properties.head is None else list(module.get_submodule(properties.head).modules())
        )
        tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
        self.embeddings = [name for layer, name in slots if name and isinstance(layer, tables)]
        inputs_first = (*tables, torch.nn.modules.conv._ConvTransposeNd)
        self.transposed = {name for layer, name in slots if isinstance(layer, inputs_first)}
        self.groups = {
            "head": [name for layer, name in slots if name and layer in head],
            "batch_norm": [
                name for layer, name in slots if name and isinstance(layer, layers.BatchNorm)
            ],
        }

    def weights_of(self, module: Any) -> Arrays:
        """Those of another build of the same module, without a copy."""
        weights, _ = named_weights(module)
        if {name: tensor.shape for name, tensor in weights.items()} != self._shapes:
            raise InputError("The model's function must build the same layers each time.")
        return {name: to_numpy(tensor) for name, tensor in weights.items()}

    def fresh_copy(self) -> Copy:
        return Copy(self._skeleton, self._names)

    def _threads_copy(self) -> Copy:
        by_device = vars(self._copies)
        if (name := str(device())) not in by_device:
            by_device[name] = self.fresh_copy()
        return by_device[name]

    def call(self, params: Params, x: Tree, key: Tensor, training: bool) -> tuple[Tensor, Params]:
        """The outputs, and the new values of the statistics."""
        if not self.properties.changes_itself:
            own = self._threads_copy()
        elif training and (ours := in_training.get()) is not None:
            own = ours
        else:
            own, params = self.fresh_copy(), {name: w.clone() for name, w in params.items()}
        return self.call_copy(own, params, x, key, training)

    def call_copy(
        self, own: Copy, params: Params, x: Tree, key: Tensor, training: bool
    ) -> tuple[Tensor, Params]:
        properties = self.properties
        own.prepare(self._for_call(params, training), training)
        with contextlib.ExitStack() as stack:
            if places := properties.draws if training else properties.draws_in_evaluation:
                stack.enter_context(draws.keyed(key, places))
            if properties.has_keyed_dropout:
                stack.enter_context(layers.KeyedDropout(key))
            if properties.head is not None and wants_features():
                head = own.module.get_submodule(properties.head)
                stack.enter_context(head.register_forward_pre_hook(_note_input))
            outputs = self._outputs(own.module, x)
        if not (training and self.statistics):
            return outputs, {}
        now = own.weights()
        return outputs, {name: self.kept(name, now[name]) for name in self.statistics}

    def kept(self, name: str, tensor: Tensor | None) -> Tensor:
        """A weight as the module has left it."""
        if tensor is None or tensor.shape != self._shapes[name]:
            raise InputError(
                f"The module changes the shape of `{name}`, so the clients' values have no mean. "
                "If it is a cache, register it with persistent=False."
            )
        return tensor.detach()

    def _outputs(self, module: Any, x: Tree) -> Tensor:
        if self.properties.call is not None:
            return self.properties.call(module, x)
        if len(nest.leaves(x)[0]) > 1:
            return building.call(
                module, x, self.properties.by_keywords, self.properties.changes_inputs
            )
        try:
            outputs = building.call(module, x, self.properties.by_keywords)
        except InputError:
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(
                f"The module fails on a batch of one row: {cause_of(error)}. Such a batch is left "
                "over where a client's rows are one more than a multiple of the batch size. Choose "
                "another size, or layers that take one row, such as GroupNorm."
            ) from error
        # `squeeze()` takes the batch's axis too.
        usual = self.properties.outputs
        is_squeezed = usual is not None and outputs.ndim < usual.ndim
        return outputs[None] if is_squeezed else outputs

    def _for_call(self, params: Params, training: bool) -> Params:
        given = dict(params)
        if training:
            given |= {name: params[name].clone() for name in self.statistics}
        if device().type == "cpu" and not is_stacked.get():
            layout = torch.channels_last
            given |= {name: params[name].to(memory_format=layout) for name in self.kernels}
        if device().type == "cuda" or self.properties.changes_itself:
            # `w.data = v` must not reach our tensor, nor cuDNN's moving of a recurrent layer's.
            given = {n: w if w.requires_grad else w.detach() for n, w in given.items()}
        return given


def _note_input(layer: Any, inputs: tuple) -> None:
    note_features(inputs[0])
