"""`xp` on PyTorch. Importing this package imports PyTorch."""

import functools
from typing import Any

from fedopt.backend import import_torch, place

torch = import_torch()


@functools.cache
def device_named(name: str | None) -> Any:
    """PyTorch's device for a name such as `gpu:0`. It has only one CPU."""
    if name is None or name.startswith("cpu"):
        return torch.device("cpu")
    return torch.device(name.replace("gpu", "cuda"))


def device() -> Any:
    """Where new tensors go."""
    return device_named(place.get().device)
