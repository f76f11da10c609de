"""The command line that repeats a run, from the settings that it recorded."""

import functools
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from fedopt.analysis.load.runs import Run
from fedopt.flags import functions
from fedopt.flags.config import as_recorded
from fedopt.flags.resolve import resolve
from fedopt.flags.sections import CHOICES, SECTIONS, SIDES, FlagGroup
from fedopt.flags.table import Flag, flag_table
from fedopt.settings import settings_of

_ALWAYS_SHOWN = ("task", "total_rounds", "client_learning_rate", "server_learning_rate", "seed")
_NEEDED_AGAIN = ("plugin", "engine")
"""They do not identify a run, but it needs its plug-ins, and each engine rounds in its own way."""


@functools.lru_cache(64)
def _left_out(components: tuple[tuple[str, str, type], ...]) -> Mapping[str, Any]:
    """The value that each flag of a run has if it is not given.

    A component is its flag, name and class. The class is part of the cache's key, since a plug-in
    may take a name over.
    """
    known = {flag: name for flag, name, _ in components}
    resolved = resolve(known)
    values: dict[str, Any] = {}
    for section in SECTIONS:
        if isinstance(section, FlagGroup):
            specs = settings_of(section.settings).values()
            values |= {section.flag_name(spec): spec.default for spec in specs}
        elif name := known.get(section.attribute):
            specs = settings_of(section.registry[name]).values()
            values |= {section.flag_name(name, spec): spec.default for spec in specs}
    values |= {name: value for name, value in resolved.values.items() if name in values}
    by_task = resolve({"task": known["task"]}).selected
    return {name: as_recorded(value) for name, value in values.items()} | dict(by_task)


def _words(name: str, value: Any) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        text = "" if item is None else str(item)
        if isinstance(item, bool):
            text = text.lower()
        yield f"--{name}={shlex.quote(text) if text else ''}"


def repeat_command(settings: Mapping[str, Any]) -> str | None:
    """A short command line, for a POSIX shell, that runs the same experiment under a new name.

    None for a run that no command line can give, such as one made of Python objects.
    """
    table = flag_table()
    chosen = {choice: str(settings.get(choice.attribute, choice.default)) for choice in CHOICES}
    known = {choice.attribute: name for choice, name in chosen.items() if name in choice.registry}
    own = {flag for flag in functions.FLAGS if functions.names_one(flag, settings.get(flag))}
    if any(functions.is_label(text) for flag in own for text in functions.each(settings[flag])):
        return None
    is_built_in = all(choice.attribute in {*known, *own} for choice in CHOICES)
    is_built_in &= settings.keys() <= table.keys()
    if "task" not in settings or not (is_built_in or settings.get("plugin")):
        return None
    if not all(name.isidentifier() for name in settings):
        return None
    implied = _implied(settings, known)
    words = ["fedopt", "run"]
    for name, value in settings.items():
        flag = table.get(name)
        is_implied = name in implied and implied[name] == value and name not in _ALWAYS_SHOWN
        # The reference logs flags that it does not read.
        is_unread = is_built_in and flag is not None and not flag.applies(known)
        if _is_needed(flag, value) and not (is_implied or is_unread):
            words += _words(name, value)
    return " ".join(words)


def command_of(run: Run) -> str | None:
    return None if run.is_imported else repeat_command(run.settings)


def _implied(settings: Mapping[str, Any], known: Mapping[str, str]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    # A plug-in's task may have any defaults, so then nothing is left out.
    if "task" in known:
        registries = {choice.attribute: choice.registry for choice in CHOICES}
        components: list[Any] = [(flag, n, registries[flag][n]) for flag, n in known.items()]
        implied |= _left_out(tuple(components))
    implied["client_datasets_random_seed"] = settings.get("seed")
    return implied | {f"{side}_lr_total_steps": settings.get("total_rounds") for side in SIDES}


def _is_needed(flag: Flag | None, value: Any) -> bool:
    if flag is None:
        return value is not None
    is_incidental = isinstance(flag.section, FlagGroup) and not flag.section.identifies
    # An empty value unsets a number, but is a value for text.
    can_be_written = value is not None or flag.spec.kind in (int, float)
    return can_be_written and (not is_incidental or flag.name in _NEEDED_AGAIN)
