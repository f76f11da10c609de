"""For --debug, under which a breakpoint must see only what really happens."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any


@contextlib.contextmanager
def unseen(is_debugging: bool) -> Iterator[None]:
    """Hides from the debugger the calls that inspect a model."""
    if not is_debugging:
        yield
        return
    hook, trace = sys.breakpointhook, sys.gettrace()
    sys.breakpointhook = lambda *_, **__: None
    sys.settrace(None)
    try:
        yield
    finally:
        sys.breakpointhook = hook
        sys.settrace(trace)


class InThisThread(Executor):
    """Where a debugger is, and Ctrl-C arrives."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        done: Future = Future()
        done.set_result(function(*arguments, **options))
        return done
