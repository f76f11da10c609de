"""Which framework is in use, and the one place that imports each, on first use."""

import contextlib
import contextvars
import gc
import importlib
import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from fedopt.errors import InputError

Tensor: TypeAlias = Any
Params: TypeAlias = dict[str, Tensor]
Tree: TypeAlias = Any
"""Tensors or arrays, nested in dicts, tuples and lists."""
Backend: TypeAlias = Literal["tensorflow", "torch"]

NAMES: dict[Backend, str] = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
_REQUIREMENTS = {"tensorflow": "tensorflow", "torch": "'fedopt[torch]'"}


class Place(NamedTuple):
    """Where `fedopt.xp` computes."""

    backend: Backend = "tensorflow"
    device: str | None = None
    """Such as `gpu:0`. None is the framework's own choice."""


place = contextvars.ContextVar("place", default=Place())  # noqa: B039
_import_lock = threading.Lock()


def is_installed(backend: Backend) -> bool:
    return sys.modules.get(backend) is not None or importlib.util.find_spec(backend) is not None


def require(backend: Backend) -> None:
    if not is_installed(backend):
        raise InputError(
            f"This needs {NAMES[backend]}, which is not installed. "
            f"Run: pip install {_REQUIREMENTS[backend]}"
        )


def needs_xp(where: str) -> InputError:
    return InputError(
        f"{where} uses TensorFlow, but this run is on PyTorch. Write it with fedopt.xp, which "
        "serves both (`from fedopt import xp`), or use a TensorFlow model."
    )


@contextlib.contextmanager
def _muted_stderr() -> Iterator[None]:
    """Holds back what native code writes to stderr, and shows it only after a failure."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            real.write(held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)


@contextlib.contextmanager
def _hidden(package: str) -> Iterator[None]:
    """Makes `import package` fail for a while, unless it is loaded already."""
    if package in sys.modules:
        yield
        return
    sys.modules[package] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[package]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """During a large import, Python would search the growing heap again and again, for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_tensorflow() -> Any:
    """TensorFlow, without its start-up noise."""
    with _import_lock, contextlib.ExitStack() as stack:
        if sys.modules.get("tensorflow") is None:
            require("tensorflow")
            if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
                stack.enter_context(_muted_stderr())
            # TensorFlow preloads Keras if it can, and Keras loads pandas, Matplotlib and
            # scikit-learn: seconds that we do not need. `tf.keras` still loads on first use.
            stack.enter_context(_hidden("keras"))
            stack.enter_context(_without_collection())
        return importlib.import_module("tensorflow")


def import_torch() -> Any:
    require("torch")
    with _import_lock, _without_collection():
        return importlib.import_module("torch")


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        # Tools that inspect every global of a module must not set off the import.
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        if place.get().backend != "tensorflow":
            caller = sys._getframe(1)
            raise needs_xp(f"{caller.f_code.co_filename}, line {caller.f_lineno},")
        return getattr(import_tensorflow(), name)


tf: Any = _LazyTensorFlow()
