"""Calls a module with given weights, from several threads at once.

Each thread has its own copy of the module's structure. The weights are put into it for a call, and
are never copied: `torch.func.functional_call` does the same, but searches for their places anew
each time.
"""

import contextlib
import copy
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.interop.torch import building, draws
from fedopt.models.base import Arrays
from fedopt.models.features import note_features, wants_features
from fedopt.xp.torch import device, torch
from fedopt.xp.torch.control import is_stacked

_BatchNorm = torch.nn.modules.batchnorm._BatchNorm
_EVERYWHERE = frozenset({"device", "host"})


@dataclass(frozen=True)
class Habits:
    """What a module does in a forward pass."""

    statistics: tuple[str, ...]
    """The buffers that training changes."""
    draws: frozenset[str] = frozenset()
    """Where it draws in training: see `NotingDraws`."""
    draws_in_evaluation: frozenset[str] = frozenset()
    by_keywords: bool = False
    channels_last: bool = False
    """Whether it still works if its convolutions give that layout, which is quicker on a CPU."""
    head: str | None = None
    """The last layer with weights that it calls."""
    outputs: Tensor = None

    @classmethod
    def assumed_of(cls, module: Any) -> "Habits":
        """Where no pass has been seen."""
        buffers = dict(module.named_buffers()).keys() & module.state_dict().keys()
        return cls(tuple(sorted(buffers)), _EVERYWHERE, _EVERYWHERE)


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


def _holders(module: Any) -> Iterator[tuple[Any, str]]:
    """The dict and key of each parameter and buffer."""
    for layer in module.modules():
        for holder in (layer._parameters, layer._buffers):
            yield from ((holder, key) for key, tensor in holder.items() if tensor is not None)


def _with_one_value(layer: Any, inputs: tuple) -> None:
    """A last batch of one row has no variance, so BatchNorm uses its running statistics."""
    if layer.training and inputs[0].numel() == layer.num_features:
        layer.training, layer.fedopt_rests = False, True


def _back_to_training(layer: Any, *_: Any) -> None:
    if vars(layer).pop("fedopt_rests", False):
        layer.training = True


class _Copy:
    """One thread's module, on one device."""

    def __init__(self, skeleton: Any, names: dict[int, str]) -> None:
        weights = {id(holder[key]): holder[key] for holder, key in _holders(skeleton)}
        self.module = copy.deepcopy(skeleton, {i: weights[i] for i in names})
        self.places = []
        for holder, key in _holders(self.module):
            if id(holder[key]) in names:
                self.places.append((names[id(holder[key])], holder, key))
            else:
                holder[key] = holder[key].to(device())
        for layer in self.module.modules():
            if isinstance(layer, _BatchNorm):
                layer.register_forward_pre_hook(_with_one_value)
                layer.register_forward_hook(_back_to_training)
        self.training: bool | None = None


def _without_weights(module: Any, weights: Params) -> tuple[Any, dict[int, str]]:
    """A copy that holds empty stand-ins, and their names by their ids."""
    stand_ins = {}
    for tensor in weights.values():
        empty = torch.empty_like(tensor, device="meta")
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        stand_ins[id(tensor)] = torch.nn.Parameter(empty, False) if is_parameter else empty
    # What was computed from weights, as by weight norm, cannot be copied, and is computed again.
    members = (member for layer in module.modules() for member in vars(layer).values())
    computed = {id(m): m.detach() for m in members if torch.is_tensor(m) and not m.is_leaf}
    names = {id(stand_ins[id(tensor)]): name for name, tensor in weights.items()}
    return copy.deepcopy(module, stand_ins | computed), names


class FunctionalModule:
    def __init__(self, module: Any, habits: Habits) -> None:
        weights, self.tied = named_weights(module)
        self._habits = habits
        self._shapes = {name: tensor.shape for name, tensor in weights.items()}
        untrained = [name for name, tensor in weights.items() if not tensor.requires_grad]
        self.frozen = tuple(name for name in untrained if name not in habits.statistics)
        self._kernels = [n for n, t in weights.items() if t.ndim == 4 and n not in untrained]
        self._skeleton, self._names = _without_weights(module, weights)
        self._copies = threading.local()
        names = {id(tensor): name for name, tensor in weights.items()}

        def names_in(layers: list[Any]) -> list[str]:
            tensors = (holder[key] for layer in layers for holder, key in _holders(layer))
            return [names[id(tensor)] for tensor in tensors if id(tensor) in names]

        self.groups = {
            "head": [] if habits.head is None else names_in([module.get_submodule(habits.head)]),
            "batch_norm": names_in([m for m in module.modules() if isinstance(m, _BatchNorm)]),
        }

    def weights_of(self, module: Any) -> Arrays:
        """Those of another build of the same module, without a copy."""
        weights, _ = named_weights(module)
        if {name: tensor.shape for name, tensor in weights.items()} != self._shapes:
            raise InputError("The model's function must build the same layers each time.")
        return {name: tensor.numpy(force=True) for name, tensor in weights.items()}

    def own_copy(self) -> _Copy:
        by_device = vars(self._copies)
        if (name := str(device())) not in by_device:
            by_device[name] = _Copy(self._skeleton, self._names)
        return by_device[name]

    def call(self, params: Params, x: Tree, key: Tensor, training: bool) -> tuple[Tensor, Params]:
        """The outputs, and the new values of the statistics."""
        habits, own = self._habits, self.own_copy()
        if own.training != training:
            own.module.train(training)
            own.training = training
        given = self._for_call(params, training)
        for name, holder, slot in own.places:
            holder[slot] = given[name]
        with contextlib.ExitStack() as stack:
            if places := habits.draws if training else habits.draws_in_evaluation:
                stack.enter_context(draws.keyed(key, places))
            if habits.head is not None and wants_features():
                head = own.module.get_submodule(habits.head)
                stack.enter_context(head.register_forward_pre_hook(_note_input))
            outputs = building.call(own.module, x, habits.by_keywords)
        if not (training and habits.statistics):
            return outputs, {}
        # A module may replace a buffer, as well as change it.
        now = {name: holder[slot] for name, holder, slot in own.places}
        return outputs, {name: now[name].detach() for name in habits.statistics}

    def _for_call(self, params: Params, training: bool) -> Params:
        given = dict(params)
        if training:
            given |= {name: params[name].clone() for name in self._habits.statistics}
        if self._habits.channels_last and device().type == "cpu" and not is_stacked.get():
            layout = torch.channels_last
            given |= {name: params[name].to(memory_format=layout) for name in self._kernels}
        if device().type == "cuda":
            # cuDNN's recurrent layers move their weights' storage, which must not be ours.
            given = {n: w if w.requires_grad else w.detach() for n, w in given.items()}
        return given


def _note_input(layer: Any, inputs: tuple) -> None:
    note_features(inputs[0])
