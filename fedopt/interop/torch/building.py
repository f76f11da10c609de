"""Builds a user's module from a seed, copies it and calls it."""

import copy
import inspect
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from fedopt import nest
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.draws import seeded_draws
from fedopt.engines.torch.runtime import one_thread
from fedopt.errors import InputError
from fedopt.xp.torch import torch

Caller = Callable[[Any, Any], Any]
"""From a module and its inputs, the outputs."""

_USUAL_TYPES = {torch.int32: torch.int64, torch.float64: torch.float32}


def built(build: Callable[[], Any], seed: int, sample: Tree, caller: Caller | None = None) -> Any:
    """`sample`, if there is one, gives lazy layers their shapes."""
    with seeded_draws(seed), one_thread(), torch.enable_grad():
        module = build()
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"A torch.nn.Module is needed, not {type(module).__name__}.")
        if sample is not None and any(map(torch.nn.parameter.is_lazy, module.parameters())):
            with torch.no_grad():
                placed = module.to(getattr(nest.leaves(sample)[0], "device", "cpu")).eval()
                if caller is None:
                    call(placed, sample, takes_keywords(module, sample))
                else:
                    caller(placed, sample)
    checks_frozen = not getattr(module, "has_bfloat16_base", False)
    for name, weight in module.named_parameters():
        is_checked = weight.requires_grad or (checks_frozen and weight.is_floating_point())
        if is_checked and weight.dtype != torch.float32:
            raise InputError(
                f"The weight {name} is {weight.dtype}, but must be float32. Return "
                "`module.float()`; --precision=bfloat16 makes it compute in half precision."
            )
        if weight._backward_hooks:
            raise InputError(
                f"The weight {name} has a hook on its gradient, which a client's copy of the "
                "module would lack. Register it in `forward`, on what is computed from the weight."
            )
    if extra := [name for name in module.state_dict() if name.endswith("_extra_state")]:
        raise InputError(f"The module saves `{extra[0]}`, which has no mean. Keep it in a buffer.")
    return module


def copy_of(module: Any, stand_ins: Mapping[int, Tensor] | None = None) -> Any:
    """`stand_ins` take the places of the tensors with these ids."""
    # What was computed from weights, as by weight norm, cannot be copied, and is computed again.
    members = (member for layer in module.modules() for member in vars(layer).values())
    computed = {id(m): m.detach() for m in members if torch.is_tensor(m) and not m.is_leaf}
    try:
        return copy.deepcopy(module, computed | dict(stand_ins or {}))
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"Each client trains a copy of the module, but copy.deepcopy fails on it: {error}"
        ) from error


def running_statistics(module: Any) -> set[str]:
    """The buffers that PyTorch's own norm layers move, in the mode that they are in."""
    return {
        name
        for prefix, layer in module.named_modules()
        if layer.training and getattr(layer, "track_running_stats", False)
        for name, _ in layer.named_buffers(prefix, recurse=False)
    }


def takes_keywords(module: Any, x: Tree) -> bool:
    """Whether a dict of inputs is passed as `module(**x)`, and not as `module(x)`."""
    if not isinstance(x, Mapping):
        return False
    try:
        if isinstance(module, torch.jit.ScriptModule):
            return x.keys() <= {each.name for each in module.forward.schema.arguments}
        inspect.signature(module.forward).bind(**x)
    except TypeError:
        return False
    return True


def own_inputs(x: Tree, copy: bool = True) -> Tree:
    """A module may change its input in place, or view it in another shape."""

    def own(part: Tensor) -> Tensor:
        dtype = _USUAL_TYPES.get(part.dtype, part.dtype)
        return part.to(dtype, memory_format=torch.contiguous_format, copy=copy).contiguous()

    return on_tensors(own, x)


def on_tensors(change: Callable[[Tensor], Any], batch: Any) -> Any:
    """A user's batch with each tensor changed, in containers of the same kinds."""
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, tuple | list):
        parts = [on_tensors(change, part) for part in batch]
        return getattr(type(batch), "_make", type(batch))(parts)
    if isinstance(batch, MutableMapping):
        changed = copy.copy(batch)
        changed.update({name: on_tensors(change, part) for name, part in batch.items()})
        return changed
    if isinstance(batch, type) or callable(batch) or not hasattr(batch, "__dict__"):
        return batch
    changed = copy.copy(batch)
    for name, part in vars(batch).items():
        if isinstance(part, torch.Tensor | tuple | list | MutableMapping):
            vars(changed)[name] = on_tensors(change, part)
    return changed


def call_as_given(module: Any, x: Any) -> Any:
    return module(**x) if takes_keywords(module, x) else module(x)


def scored_part(outputs: Any) -> Tensor:
    # As Hugging Face's models have it.
    outputs = outputs if isinstance(outputs, torch.Tensor) else getattr(outputs, "logits", outputs)
    if not isinstance(outputs, torch.Tensor):
        raise InputError(
            f"The module returns a {type(outputs).__name__}, but the loss takes one tensor. Name a "
            "loss of your own with --loss=FILE.py:NAME, such as\n"
            "  def loss(outputs, targets):\n"
            "      return torch.nn.functional.cross_entropy(outputs[-1], targets)"
        )
    return outputs


def call(module: Any, x: Tree, by_keywords: bool, copy: bool = True) -> Tensor:
    x = own_inputs(x, copy)
    return scored_part(module(**x) if by_keywords else module(x))
