"""Picks the command, and turns its failures into a message and an exit status."""

import atexit
import gc
import importlib
import io
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

import fedopt
from fedopt.cli import commands
from fedopt.engines import runtime
from fedopt.errors import FedoptError, InputError, Interrupted, did_you_mean
from fedopt.registry import summary_of


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since a progress bar redirects the stream while it is drawn.
        print(prefix + record.getMessage(), file=sys.stderr)


def _command_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(commands.__path__)]


def _command(name: str) -> ModuleType:
    if name not in _command_names():
        hint = did_you_mean(name, _command_names()) or " See `fedopt --help`."
        if name.startswith("-"):
            hint = f" Did you mean `fedopt run {name}`?"
        raise InputError(f"{name!r} is not a command.{hint}")
    return importlib.import_module(f"{commands.__name__}.{name}")


def _dispatch(arguments: Sequence[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "--version":
        print(f"fedopt {fedopt.__version__}")
    elif name in ("--help", "-h", "help"):
        print(f"{fedopt.__doc__}\n\nusage: fedopt COMMAND [arguments]\n")
        for command in _command_names():
            print(f"  {command:8}{summary_of(_command(command))}")
        print("\n`fedopt COMMAND --help` tells more.")
    else:
        return _command(name).main(rest)
    return 0


def call(arguments: Sequence[str]) -> int:
    """Runs a command line, and returns its exit status."""
    log, handler = logging.getLogger("fedopt"), _Messages()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        return _dispatch(arguments)
    except FedoptError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except SystemExit as error:
        # No command ends this way, so it was a plug-in, and the work is not done.
        print(f"error: A plug-in or model called sys.exit({error.code!r}).", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        cause = error if isinstance(error, Interrupted) else Interrupted(signal.SIGINT)
        without = ", without --restart," if any("-restart" in word for word in arguments) else ""
        again = f"The same command{without} goes on from here."
        print(f"Stopped by {cause.signal_name}. {again}", file=sys.stderr)
        return cause.exit_status
    finally:
        log.removeHandler(handler)
        log.propagate = True


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    runtime.claim_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = call(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + 13
    if status > 128:
        # All is saved. A normal exit would wait for the threads that are still training clients.
        atexit._run_exitfuncs()
        os._exit(status)
    _shorten_teardown()
    sys.exit(status)


def _shorten_teardown() -> None:
    gc.freeze()  # Else Python spends a second taking TensorFlow's modules apart.
    is_finalizing, report = sys.is_finalizing, sys.unraisablehook
    # TensorFlow 2.14's functions then outlive their module, and complain of it.
    sys.unraisablehook = lambda error: None if is_finalizing() else report(error)
