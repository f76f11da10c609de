"""Sends each call to the framework that is in use."""

import contextlib
import contextvars
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from fedopt.backend import NAMES, Backend, Place, place
from fedopt.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

for_accelerator = contextvars.ContextVar("for_accelerator", default=False)
"""True while computing for a GPU, where the vendor's kernels beat those made for CPUs."""


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def using(backend: Backend, device: str | None = None) -> contextlib.AbstractContextManager[None]:
    """Makes `xp` use this framework in this thread, for the length of a `with` block.

    A run does that by itself. Outside a run the framework is TensorFlow, unless you say:

        with xp.using("torch"):
            state = optimizer.init(params)
    """
    if backend not in NAMES:
        raise InputError(f"The backend must be tensorflow or torch, not {backend!r}.")
    return setting(place, Place(backend, device))


def without_autograph(function: Function) -> Function:
    """Has a user's `tf.function` call this as it is. AutoGraph cannot read `:=`, and says so.

    The mark is that of `tf.autograph.experimental.do_not_convert`, which would load TensorFlow.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def dispatched(declaration: Function) -> Function:
    """Gives a declaration in `xp/FILE.py` the body of its namesake in `xp/FRAMEWORK/FILE.py`."""
    package, _, file = declaration.__module__.rpartition(".")
    bodies: dict[str, Callable[..., Any]] = {}

    @functools.wraps(declaration)
    def call(*arguments: Any, **options: Any) -> Any:
        backend = place.get().backend
        if backend not in bodies:
            module = importlib.import_module(f"{package}.{backend}.{file}")
            bodies[backend] = getattr(module, declaration.__name__)
        return bodies[backend](*arguments, **options)

    return cast(Function, without_autograph(call))
