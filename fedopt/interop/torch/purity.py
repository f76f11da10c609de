"""Decides from a module's structure whether it is a pure function of its weights and inputs.

Only then may one copy serve many clients, and its steps be replayed or stacked. Any other module
is right too, as each client's turn gets a copy of its own.
"""

import functools
from dataclasses import dataclass
from typing import Any

from fedopt import nest
from fedopt.backend import Tree
from fedopt.engines.torch import runtime
from fedopt.errors import cause_of
from fedopt.interop.torch import building, operators
from fedopt.interop.torch.reach import Impure as Impure
from fedopt.interop.torch.reach import Reach
from fedopt.rounds.rows import first_rows
from fedopt.xp.torch import torch
from fedopt.xp.torch.control import DispatchMode

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_BATCH_SIZES = (5, 7)


@dataclass(frozen=True)
class Purity:
    outside: Reach
    """The globals and the like that the module reads. Other code may yet change them."""
    mixing: str | None
    """An operator through which a batch's rows may affect each other."""
    changes_inputs: bool


class _Caller(torch.nn.Module):
    def __init__(self, module: Any, keys: list[str] | None, by_keywords: bool) -> None:
        super().__init__()
        self.module, self._keys, self._by_keywords = module, keys, by_keywords

    def forward(self, x: Any) -> Any:
        x = x if self._keys is None else {key: x[key] for key in self._keys}
        return self.module(**x) if self._by_keywords else self.module(x)


class _Tracer(torch.fx.Tracer):
    proxy_buffer_attributes = True


class _NothingComputed(DispatchMode):
    """An op that really runs during a symbolic trace is missing from its graph."""

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        raise Impure(f"computes {op.__name__.split('.')[0]} apart from its inputs and weights")


def purity_of(module: Any, x: Tree, by_keywords: bool) -> Purity:
    """Raises `Impure`, with the reason, unless it is certain. `x` is a few rows."""
    for name, layer in module.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):
            raise Impure("is TorchScript")
        if any(getattr(layer, kind) for kind in _HOOKS):
            raise Impure(f"has a hook on `{name or type(layer).__name__}`")
    Reach(module)
    with runtime.on("cpu:0"), torch.random.fork_rng(devices=[]):
        return _traced(building.copy_of(module).cpu(), x, by_keywords)


def _traced(module: Any, x: Tree, by_keywords: bool) -> Purity:
    mixing, changes_inputs = None, False
    caller = _Caller(module, list(x) if isinstance(x, dict) else None, by_keywords)
    for training in (True, False):
        module.train(training)
        reach = Reach(module)
        graph = _graph_of(caller)
        if (changed := reach.changed()) is not None:
            raise Impure(f"changes `{changed}`")
        inputs = building.own_inputs(x)
        versions = [part._version for part in nest.leaves(inputs)]
        _check_weights_stay(module, inputs, by_keywords)
        changes_inputs |= versions != [part._version for part in nest.leaves(inputs)]
        if training:
            mixing = _mixing(caller, graph, x)
    reach.forget_attributes()
    return Purity(reach, mixing, changes_inputs)


def _calls(graph: Any) -> list[Any]:
    return [node for node in graph.nodes if node.op.startswith("call_")]


def _graph_of(caller: _Caller) -> Any:
    try:
        with _NothingComputed():
            graph = _Tracer().trace(caller)
    except Impure:
        raise
    except Exception as error:
        # The module has run on real rows, so this only says that it needs them.
        raise Impure(f"cannot be traced ({cause_of(error)})") from error
    for node in _calls(graph):
        if not operators.is_known(node, caller):
            raise Impure(f"calls {operators.name_of(node, caller)} in a way that is not known")
    return graph


def _check_weights_stay(module: Any, x: Tree, by_keywords: bool) -> None:
    """A trace shows `w += 1` as a sum. The graph is fixed, so one real call settles it."""
    statistics = building.running_statistics(module)
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    before = {name: tensor._version for name, tensor in tensors.items()}
    with torch.no_grad():
        building.call(module, x, by_keywords, copy=False)
    for name, tensor in tensors.items():
        if tensor._version != before[name] and name not in statistics:
            raise Impure(f"changes `{name}`")


def _mixing(caller: _Caller, graph: Any, x: Tree) -> str | None:
    runs = {}
    for size in _BATCH_SIZES:
        rows = building.own_inputs(first_rows(x, size))
        interpreter = torch.fx.Interpreter(caller, garbage_collect_values=False, graph=graph)
        try:
            with torch.no_grad():
                interpreter.run(rows)
        except RuntimeError:
            return "a fixed size of batch"
        runs[size] = interpreter.env
    mixes = functools.partial(operators.mixes_rows, root=caller, runs=runs)
    return next((operators.name_of(node, caller) for node in _calls(graph) if mixes(node)), None)
