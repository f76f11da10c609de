"""Failures that reach the user as one message, without a traceback."""

import difflib
import signal
import traceback
from collections.abc import Iterable


class FedoptError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1


class InputError(FedoptError, ValueError):
    """A bad flag, file or argument. The message names it and says how to fix it."""

    exit_status = 2


class SettingError(InputError):
    """A bad value for one setting, kept in parts so that callers can use their own name for it."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


class FlagError(SettingError):
    """A `SettingError` whose name is a flag's."""

    def __str__(self) -> str:
        return f"--{self.name} {self.problem}"


class StorageError(FedoptError):
    """A run's files could not be written."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the work."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_name = signal.Signals(signal_number).name
        self.exit_status = 128 + signal_number


def did_you_mean(word: str, candidates: Iterable[str], template: str = "{}") -> str:
    """A sentence to append that offers the nearest candidate, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    word = word.lower()
    # Similarity alone takes "adma" for adamax, and finds nothing for "acc".
    jumbled = [name for name in by_lower_case if sorted(name) == sorted(word)]
    begun = [name for name in by_lower_case if len(word) > 2 and name.startswith(word)]
    nearest = difflib.get_close_matches(word, jumbled or by_lower_case, n=1)
    nearest = nearest or sorted(begun, key=len)
    return f" Did you mean {template.format(by_lower_case[nearest[0]])}?" if nearest else ""


_LIBRARIES = ("fedopt", "torch", "keras", "tensorflow", "contextlib")


def cause_of(error: Exception) -> str:
    """The error's first paragraph, and the last place in the user's own code that it passed."""
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES
    ]
    # Keras puts a heading first, and the cause in bold after it.
    text = str(error).split("\x1b[1m")[-1].split("\x1b[0m")[0].strip()
    return (text or type(error).__name__).splitlines()[0] + "".join(places[-1:])
