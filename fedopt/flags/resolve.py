"""Lays the user's flags over a preset and the task's defaults, and finds those that are unused."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fedopt import plugins, presets
from fedopt.errors import FlagError, SettingError, did_you_mean
from fedopt.flags import modelling
from fedopt.flags.general import Extensions
from fedopt.flags.relevance import Ignored, ignored_flags
from fedopt.flags.sections import CHOICES, SIDES, Choice
from fedopt.flags.source import digest_of
from fedopt.flags.table import Flag, flag_table
from fedopt.settings import settings_of

DEFAULT_RATES = {"client": 0.1, "server": 1.0}
"""For sgd. No rate suits every other optimizer, so they have no default."""
_BY_FLAG = {choice.attribute: choice for choice in CHOICES}
_FEDAVG_WITH = {
    "fedavgm": "--server_sgd_momentum=0.9",
    **{f"fed{name}": f"--server_optimizer={name}" for name in ("adagrad", "adam", "yogi")},
}


@dataclass(frozen=True)
class Resolved:
    table: Mapping[str, Flag]
    given: Mapping[str, Any]
    """The user's own flags."""
    values: Mapping[str, Any]
    """Those, over the defaults of the preset and the task."""
    selected: Mapping[str, str]
    """Each selected component's name, by selecting flag."""
    classes: Mapping[str, type]
    plugins: Mapping[str, str]
    ignored: Mapping[str, Ignored]
    """The flags that have no say in this run, though their component may be selected."""
    revised: Mapping[str, Any]
    """The defaults in force that release 0.1.0 did not have."""
    build: Callable[..., Any] | None
    """The function that `model` was given as, from Python."""

    def unused(self) -> list[FlagError]:
        """An error for each given flag that this run would ignore."""
        errors = []
        for name, value in self.given.items():
            if name in self.ignored:
                if value != self.ignored[name].fixed:
                    errors.append(FlagError(name, f"is set, but {self.ignored[name].reason}"))
            elif not self.table[name].applies(self.selected):
                errors.append(self._not_selected(self.table[name]))
        return errors

    def is_logged(self, name: str) -> bool:
        """Whether a flag of a selected component has a value in this run."""
        return name not in self.ignored or self.ignored[name].fixed is not None

    def _not_selected(self, flag: Flag) -> FlagError:
        choice = next(c for c, _ in flag.owners if not flag.spec.flag or c.attribute != "task")
        current = self.selected[choice.attribute]
        fields = settings_of(self.classes[choice.attribute])
        twin = (name for name in fields if name.replace("_", "") == flag.spec.name.replace("_", ""))
        if name := next(twin, None):
            mend = f"Did you mean --{choice.flag_name(current, fields[name])}?"
        else:
            owners = " or ".join(component for c, component in flag.owners if c is choice)
            mend = f"Drop it, or set --{choice.attribute} to {owners}."
        return FlagError(flag.name, f"is set, but --{choice.attribute} is {current}. {mend}")


def checked(flag: Flag, value: Any) -> Any:
    try:
        return flag.spec.check(value)
    except SettingError as error:
        problem = error.problem
        is_selector = isinstance(flag.section, Choice) and flag.name == flag.section.attribute
        if is_selector and not did_you_mean(str(value), flag.spec.choices):
            problem += " A plug-in's names need its --plugin."
        if flag.name == "algorithm" and (flags := _FEDAVG_WITH.get(str(value).lower())):
            problem = f"is {value!r}, which is fedavg with {flags}. Set that instead."
        raise FlagError(flag.name, problem) from None


def unknown_flag(name: str, table: Mapping[str, Flag]) -> FlagError:
    listed = (other for other, flag in table.items() if not flag.is_cosmetic)
    spelt_out = re.sub(r"(?<![^_])lr$", "learning_rate", name)
    if all(f"{side}_{spelt_out}" in table for side in SIDES):
        hint = f" Did you mean {' or '.join(f'--{side}_{spelt_out}' for side in SIDES)}?"
    else:
        hint = did_you_mean(spelt_out, listed, "--{}") or " See --help."
    return FlagError(name, f"is not a flag.{hint}")


def _preset_flags(name: str | None) -> Mapping[str, Any]:
    if name is None:
        return {}
    if name not in (known := presets.available()):
        hint = did_you_mean(name, known) or " See `fedopt list presets`."
        raise FlagError("preset", f"is {name!r}, which is no preset.{hint}")
    return known[name].flags


def _unfold(choice: Choice, component: Any, given: dict[str, Any]) -> tuple[str, type]:
    """Replaces a component that is given as an object by its name and its flags."""
    name = given[choice.attribute] = choice.registry.name_of(component)
    for spec in settings_of(type(component)).values():
        flag = choice.flag_name(name, spec)
        if flag in given:
            raise FlagError(flag, f"is set, and so is the {choice.attribute} object's. Drop one.")
        given[flag] = getattr(component, spec.name)
    return name, type(component)


def resolve(flags: Mapping[str, Any], revises: bool = True) -> Resolved:
    """Loads the plug-ins, and works out which components are selected."""
    given = dict(flags)
    try:
        extensions = Extensions(given.get("preset"), given.get("plugin") or ())
    except SettingError as error:
        raise FlagError(error.name, error.problem) from None
    if "plugin" in given:
        given["plugin"] = extensions.plugin
    build = given["model"] if callable(given.get("model")) else None
    if build is not None:
        given["model"] = modelling.label_of(build)
    digests = plugins.load(extensions.plugin)
    extras = {
        choice.attribute: _unfold(choice, given[choice.attribute], given)
        for choice in CHOICES
        if isinstance(given.get(choice.attribute), choice.registry.base)
    }
    table = flag_table(extras)
    for name in given:
        if name not in table:
            raise unknown_flag(name, table)

    def select(choice: Choice, values: Mapping[str, Any]) -> tuple[str, Any]:
        if table[choice.attribute].section is not choice:  # A plug-in's flag hides it.
            return choice.default, choice.registry[choice.default]
        name = checked(table[choice.attribute], values.get(choice.attribute, choice.default))
        return extras.get(choice.attribute) or (name, choice.registry[name])

    preset = dict(_preset_flags(extensions.preset))
    task = select(CHOICES[0], preset | given)[1]
    of_method: dict[str, Any] = {}
    for flag in ("selection", "protocol", "algorithm"):
        of_method |= select(_BY_FLAG[flag], {**task.defaults, **preset, **given})[1].flag_defaults
    revised = task.revised_defaults(preset | given) if revises else {}
    revised = {name: value for name, value in revised.items() if name not in preset | given}
    # With equal steps the rows processed are equal too, and say nothing of a client.
    by_size = {"client_weighting": "size"} if (preset | given).get("client_steps_per_round") else {}
    defaults = {**by_size, **task.defaults, **revised, **of_method, **preset}

    def select_all() -> tuple[dict[str, str], dict[str, type]]:
        chosen = {choice.attribute: select(choice, defaults | given) for choice in CHOICES}
        return {a: name for a, (name, _) in chosen.items()}, {a: c for a, (_, c) in chosen.items()}

    ignored = ignored_flags(table, defaults | given, *select_all())
    defaults = {name: value for name, value in defaults.items() if name not in ignored}
    defaults |= {name: why.fixed for name, why in ignored.items() if why.fixed is not None}
    # An object brings all its fields along, whether or not they were meant.
    given = {name: value for name, value in given.items() if name in flags or name not in ignored}
    selected, classes = select_all()
    for attribute, cls in classes.items():
        if attribute in extras or cls.__module__ == "__main__":
            digests |= digest_of(cls)
    for side in SIDES:
        optimizer, rate = f"{side}_optimizer", f"{side}_learning_rate"
        if selected[optimizer] != defaults.get(optimizer, "sgd"):
            defaults.pop(rate, None)
        if selected[optimizer] == "sgd":
            defaults.setdefault(rate, DEFAULT_RATES[side])
        if rate in ignored:
            defaults[rate] = 0.0
    # None, for a flag that has no say, is as good as leaving it out.
    given = {
        name: value for name, value in given.items() if value is not None or name not in ignored
    }
    return Resolved(
        table, given, defaults | given, selected, classes, digests, ignored, revised, build
    )
