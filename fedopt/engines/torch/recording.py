"""Records the ops of one call, backward pass included, as a program that runs without Python.

`make_fx` records too, but it loads PyTorch's compiler and patches `nn.Module` for every thread.
"""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fedopt import trees
from fedopt.backend import Tensor, Tree
from fedopt.xp.torch import torch
from fedopt.xp.torch.control import DispatchMode
from fedopt.xp.torch.random import NoKey

Program = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_VARYING = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}
# These reach a tensor's values without an op.
_READERS = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__repr__", "__format__"}


class Unrecordable(Exception):
    """Why a step must run in Python."""


class _Call(NamedTuple):
    op: Any
    arguments: Tree
    options: Tree
    results: Tree


class _Ops(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if not _VARYING.isdisjoint(op.tags):
            raise Unrecordable(f"a step reads a value or draws at random, in {op.__name__}")
        if any(str(argument.type) == "List[bool]" for argument in op._schema.arguments):
            raise Unrecordable(f"PyTorch's tracer lacks {op.__name__}")
        results = op(*args, **(kwargs or {}))
        self.calls.append(_Call(op, args, kwargs or {}, results))
        return results


class _NoReading(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, call: Any, types: Any, args: tuple = (), kw: Any = None) -> Any:
        if getattr(call, "__name__", "") in _READERS:
            raise Unrecordable(f"a step reads a value, in {call.__name__}")
        return call(*args, **(kw or {}))


def ops_of(function: Program, inputs: Sequence[Tensor]) -> tuple[list[_Call], Sequence[Tensor]]:
    """The ops that a call runs, and its outputs.

    It raises `Unrecordable` if the function draws at random, or reads a value to choose its ops.
    So it does for ops that the tracer lacks: the gradients of convolutions and norms.
    """
    try:
        with _NoReading(), _Ops() as ops:
            outputs = function(inputs)
    except NoKey:
        raise Unrecordable("a step draws at random") from None
    return ops.calls, outputs


def _memory(tree: Tree) -> set[int]:
    return {
        leaf.untyped_storage().data_ptr() for leaf in trees.leaves(tree) if torch.is_tensor(leaf)
    }


def _depending_on(inputs: Sequence[Tensor], calls: list[_Call]) -> list[_Call]:
    """The calls that must be made again. The others' results serve as constants."""
    varying, found = _memory(list(inputs)), []
    for call in calls:
        given = _memory((call.arguments, call.options))
        if call.op._schema.is_mutable and not _memory(call.arguments[0]) <= varying:
            return calls
        if given & varying or "empty" in call.op.__name__:
            varying |= _memory(call.results)
            found.append(call)
    return found


def recorded(function: Program, example: Sequence[Tensor]) -> tuple[Program, Sequence[Tensor]]:
    """For inputs with the example's shapes and strides; and the example's outputs."""
    # Tensors are known by their identity, so no two inputs may share one. They may be written to.
    inputs = [copy.deepcopy(tensor.detach()) for tensor in example]
    calls, outputs = ops_of(function, inputs)

    varying = _depending_on(inputs, calls)

    def replay(*given: Tensor) -> tuple[Tensor, ...]:
        now = {id(then): tensor for then, tensor in zip(inputs, given, strict=True)}

        def current(tree: Tree) -> Tree:
            return trees.map_leaves(lambda leaf: now.get(id(leaf), leaf), tree)

        for call in varying:
            if call.op is torch.ops.aten.detach.default:
                results = current(call.arguments[0])
            else:
                results = call.op(*current(call.arguments), **current(call.options))
            pairs = zip(trees.leaves(call.results), trees.leaves(results), strict=True)
            now |= {id(then): tensor for then, tensor in pairs if torch.is_tensor(then)}
        return tuple(now[id(one)] if id(one) in now else one.clone() for one in outputs)

    with warnings.catch_warnings(action="ignore"), torch.enable_grad():
        script = torch.jit.trace(replay, tuple(inputs), check_trace=False)

    def program(given: Sequence[Tensor]) -> Sequence[Tensor]:
        # Optimizing could fuse ops, and so change the rounding. oneDNN's LSTM keeps what its
        # backward pass needs only while gradients are enabled.
        with torch.jit.optimized_execution(False), torch.enable_grad():
            return script(*given)

    return program, outputs
