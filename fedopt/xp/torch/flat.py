"""Many tensors in one operation. On a GPU, a small one costs as much to launch as a large one."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedopt import nest
from fedopt.backend import Tensor, Tree
from fedopt.xp.torch import device, torch

add = torch._foreach_add
subtract = torch._foreach_sub


def takes(leaves: Sequence[Any]) -> bool:
    return len(leaves) > 2 and all(map(torch.is_tensor, leaves))


def joined(*leaves: Tensor) -> Tensor:
    return torch.cat([leaf.reshape(-1) for leaf in leaves])


def parted(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([leaf.numel() for leaf in like])
    return [part.view(leaf.shape) for part, leaf in zip(parts, like, strict=True)]


def _by_type(leaves: Sequence[Tensor]) -> dict[Any, list[Tensor]]:
    groups = collections.defaultdict(list)
    for leaf in leaves:
        groups[leaf.dtype].append(leaf)
    return groups


def packed(leaves: Sequence[Tensor]) -> dict[Any, Tensor]:
    """One buffer for each type."""
    return {dtype: joined(*group) for dtype, group in _by_type(leaves).items()}


def unpacked(buffers: dict[Any, Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    parts = {dtype: iter(parted(buffers[dtype], group)) for dtype, group in _by_type(like).items()}
    return [next(parts[leaf.dtype]) for leaf in like]


def scale(leaves: Sequence[Tensor], factor: Tensor) -> Sequence[Tensor]:
    if getattr(factor, "ndim", 0):
        return [leaf * factor for leaf in leaves]
    return torch._foreach_mul(leaves, factor.item() if isinstance(factor, np.generic) else factor)


def zeros_like(leaves: Sequence[Tensor]) -> list[Tensor]:
    sizes = {dtype: sum(leaf.numel() for leaf in some) for dtype, some in _by_type(leaves).items()}
    zeros = {
        dtype: torch.zeros(size, dtype=dtype, device=device()) for dtype, size in sizes.items()
    }
    return unpacked(zeros, leaves)


def norms(leaves: Sequence[Tensor], order: int) -> Tensor:
    return torch.stack(torch._foreach_norm(leaves, order))


def to_host(tree: Tree) -> Tree:
    """As NumPy arrays, with one wait for them all."""
    leaves, distant = nest.in_order(tree), {}
    for place, leaf in enumerate(leaves):
        if torch.is_tensor(leaf) and leaf.device.type != "cpu" and leaf.numel():
            distant[place] = leaf.detach().contiguous().view(-1).view(torch.uint8)
    if len(distant) > 1:
        content = parted(joined(*distant.values()).cpu(), list(distant.values()))
        for place, part in zip(distant, content, strict=True):
            leaves[place] = part.clone().view(leaves[place].dtype).view(leaves[place].shape)
    arrays = (one.numpy(force=True) if torch.is_tensor(one) else np.asarray(one) for one in leaves)
    return nest.like(tree, arrays)
