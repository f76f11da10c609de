"""Adds up a block's contributions, without those of clients that are not finite.

On a GPU that is done with a mask, since to ask whether a client counts would be to wait for it.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fedopt import nest, xp
from fedopt.backend import Tensor, Tree
from fedopt.rounds.blocks import fold_pairwise
from fedopt.rounds.messages import Accumulator, ClientState
from fedopt.xp.torch import flat, torch


class Contribution(NamedTuple):
    partial: Accumulator
    memory: ClientState
    counts: Tensor


class Summed(NamedTuple):
    partial: Accumulator | None
    """None if no client counts."""
    memories: list[tuple[ClientState, Tensor]]
    """Each client's, with whether it counts."""


Merge = Callable[[Accumulator, Accumulator], Accumulator]


def one_by_one(parts: Iterable[Contribution], merge: Merge) -> Summed:
    total, memories = None, []
    for partial, memory, counts in parts:
        if counts:
            total = partial if total is None else merge(total, partial)
        memories.append((memory, counts))
    return Summed(total, memories)


def after_one_wait(parts: Iterable[Contribution], merge: Merge) -> Summed:
    """For partials that are no sum. Most hold every client's update anyway."""
    parts = list(parts)
    counting = torch.stack([part.counts for part in parts]).tolist()
    partials = [part.partial for part, counts in zip(parts, counting, strict=True) if counts]
    return Summed(fold_pairwise(merge, partials) if partials else None, [p[1:] for p in parts])


def masked(parts: Iterable[Contribution]) -> Summed:
    totals: dict[Tree, Tensor] = {}
    memories = []
    for partial, memory, counts in parts:
        leaves = [xp.asarray(leaf) for leaf in nest.in_order(partial)]
        for dtype, values in flat.packed(leaves).items():
            values = torch.where(counts, values, 0)
            totals[dtype] = totals[dtype].add_(values) if dtype in totals else values
        memories.append((memory, counts))
    return Summed(nest.like(partial, flat.unpacked(totals, leaves)), memories)


def masked_stack(partials: Accumulator, counts: Tensor) -> Accumulator:
    """Of partials that have a row for each client."""
    leaves = nest.in_order(partials)
    totals: dict[Tree, Tensor] = {}
    for dtype in {leaf.dtype for leaf in leaves}:
        rows = torch.cat([one.reshape(len(counts), -1) for one in leaves if one.dtype == dtype], 1)
        totals[dtype] = rows.masked_fill_(~counts[:, None], 0).sum(0, dtype=dtype)
    return nest.like(partials, flat.unpacked(totals, [leaf[0] for leaf in leaves]))


def of_leaves(parts: Iterable[list[Tensor]], template: Contribution) -> Summed:
    """Like `one_by_one`, for partials that add up, each given as the leaves of a contribution."""
    total, memories, length = None, [], len(nest.leaves(template.partial))
    for leaves in parts:
        if leaves[-1]:
            total = leaves[:length] if total is None else flat.add(total, leaves[:length])
        memories.append(nest.like(template[1:], leaves[length:]))
    return Summed(None if total is None else nest.like(template.partial, total), memories)
