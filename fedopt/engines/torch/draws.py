"""Makes a module's random draws, such as dropout's, follow from a key.

PyTorch's generators are shared by all threads, so left alone the draws would depend on timing.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Collection, Iterator
from typing import Any

from fedopt.backend import Tensor
from fedopt.engines.seeding import seeded
from fedopt.xp.torch import device, torch
from fedopt.xp.torch.control import DispatchMode
from fedopt.xp.torch.random import seed_of

_locks: dict[Any, threading.RLock] = collections.defaultdict(threading.RLock)


@functools.cache
def _is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


@functools.cache
def _takes_generator(op: Any) -> bool:
    return any(each.name == "generator" and each.kwarg_only for each in op._schema.arguments)


class NotingDraws(DispatchMode):
    """Notes whether any op draws, and whether one does so on the host, wherever the module is."""

    def __init__(self) -> None:
        super().__init__()
        self.places: set[str] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        before = global_states() if _is_random(op) else None
        result = op(*args, **(kwargs or {}))
        # Attention is marked as random even where its dropout is 0.
        if before is not None and before != global_states():
            has_tensor = any(map(torch.is_tensor, args))
            is_host = _on_host(args, kwargs or {}) if device().type == "cuda" else not has_tensor
            self.places.add("host" if is_host else "device")
        return result


class _KeyedOnHost(DispatchMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _is_random(op) or kwargs.get("generator") is not None or not _on_host(args, kwargs):
            return op(*args, **kwargs)
        if _takes_generator(op):
            return op(*args, **{**kwargs, "generator": self._generator})
        seed = int(torch.randint(2**62, (), generator=self._generator))
        with _lent(torch.default_generator, seed):
            return op(*args, **kwargs)


def _on_host(args: tuple, kwargs: dict) -> bool:
    places = [kwargs.get("device"), *(arg.device for arg in args if torch.is_tensor(arg))]
    return all(place is None or place.type == "cpu" for place in places)


@contextlib.contextmanager
def _lent(generator: Any, seed: int) -> Iterator[None]:
    """One of PyTorch's own generators, seeded, for this thread alone."""
    with _locks[generator.device]:
        earlier = generator.get_state()
        generator.manual_seed(seed)
        try:
            yield
        finally:
            generator.set_state(earlier)


@contextlib.contextmanager
def keyed(key: Tensor, places: Collection[str]) -> Iterator[None]:
    """`places` are those that `NotingDraws` found."""
    with contextlib.ExitStack() as stack:
        on_gpu = device().type == "cuda"
        if on_gpu:
            # A GPU runs one client's ops at a time anyway, and a mode would slow each of them.
            stack.enter_context(_lent(torch.cuda.default_generators[device().index], seed_of(key)))
        if not on_gpu or "host" in places:
            stack.enter_context(_KeyedOnHost(seed_of(key)))
        yield


def _global_generators() -> list[Any]:
    """The host's, and that of this thread's device."""
    on_gpu = [torch.cuda.default_generators[device().index]] if device().type == "cuda" else []
    return [torch.default_generator, *on_gpu]


def global_states() -> list[bytes]:
    states = []
    for generator in _global_generators():
        with _locks[generator.device]:
            states.append(generator.get_state().numpy().tobytes())
    return states


@contextlib.contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for generator in _global_generators():
            stack.enter_context(_lent(generator, seed))
        yield


@contextlib.contextmanager
def seeded_draws(seed: int) -> Iterator[None]:
    """Seeds the global generators of Python, NumPy and PyTorch's CPU for a while."""
    with seeded(seed % 2**32), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
