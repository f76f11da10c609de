"""Builds a user's module from a seed, and calls it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from fedopt import nest
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.runtime import one_thread
from fedopt.errors import InputError
from fedopt.interop.seeding import seeded
from fedopt.xp.torch import torch

_USUAL_TYPES = {torch.int32: torch.int64, torch.float64: torch.float32}


def built(build: Callable[[], Any], seed: int, sample: Tree) -> Any:
    """`sample`, if there is one, gives lazy layers their shapes."""
    with seeded(seed), torch.random.fork_rng(devices=[]), one_thread(), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        module = build()
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"A torch.nn.Module is needed, not {type(module).__name__}.")
        if sample is not None and any(map(torch.nn.parameter.is_lazy, module.parameters())):
            with torch.no_grad():
                call(module.eval(), sample, takes_keywords(module, sample))
    for name, weight in module.named_parameters():
        if weight.dtype != torch.float32 and (weight.requires_grad or weight.is_floating_point()):
            raise InputError(
                f"The weight {name} is {weight.dtype}, but must be float32. Return "
                "`module.float()`; --precision=bfloat16 makes it compute in half precision."
            )
    return module


def takes_keywords(module: Any, x: Tree) -> bool:
    """Whether a dict of inputs is passed as `module(**x)`, and not as `module(x)`."""
    if not isinstance(x, Mapping):
        return False
    try:
        inspect.signature(module.forward).bind(**x)
    except TypeError:
        return False
    return True


def _own_copy(x: Tensor) -> Tensor:
    """A module may change its input in place, or view it in another shape."""
    dtype = _USUAL_TYPES.get(x.dtype, x.dtype)
    return x.to(dtype, memory_format=torch.contiguous_format, copy=True)


def call(module: Any, x: Tree, by_keywords: bool) -> Tensor:
    x = nest.map_leaves(_own_copy, x)
    outputs = module(**x) if by_keywords else module(x)
    if not isinstance(outputs, torch.Tensor):
        # As Hugging Face's models have it.
        outputs = getattr(outputs, "logits", outputs)
    if not isinstance(outputs, torch.Tensor):
        raise InputError(f"The module must return one tensor, not a {type(outputs).__name__}.")
    return outputs
