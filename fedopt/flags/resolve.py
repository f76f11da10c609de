"""Lays the user's flags over a preset and the task's defaults, and finds those that are unused."""

import dataclasses
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedopt import plugins, presets
from fedopt.errors import FlagError, SettingError, did_you_mean
from fedopt.flags import functions
from fedopt.flags.general import Extensions
from fedopt.flags.relevance import Ignored, ignored_flags
from fedopt.flags.sections import CHOICES, SIDES, Choice
from fedopt.flags.table import Extras, Flag, flag_table
from fedopt.interop.users_optimizer import UsersOptimizer
from fedopt.registry import is_built_in
from fedopt.settings import settings_of

DEFAULT_RATES = {"client": 0.1, "server": 1.0}
"""For sgd. No rate suits every other optimizer, so they have no default."""
_BY_FLAG = {choice.attribute: choice for choice in CHOICES}
_FEDAVG_WITH = {
    "fedavgm": "--server_sgd_momentum=0.9",
    **{f"fed{name}": f"--server_optimizer={name}" for name in ("adagrad", "adam", "yogi")},
    **{name: f"--preset={name}" for name in ("fedbn", "fedper", "fedbabu", "diloco")},
    **{name: f"--protocol={name}" for name in ("fedbuff", "fedasync", "gossip")},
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
    code: Mapping[str, str]
    """A digest of each of the user's own components, by selecting flag."""
    ignored: Mapping[str, Ignored]
    """The flags that have no say in this run, though their component may be selected."""
    objects: Mapping[str, Any]
    """The functions and data that were given from Python, by flag."""
    parts: dict[Hashable, Any] = dataclasses.field(default_factory=dict, compare=False)
    """Components and their entries, which `with_values` shares, so that a grid makes each once."""

    def with_values(self, values: Mapping[str, Any]) -> "Resolved":
        """With other values of given flags that have no say in which flags apply."""
        return dataclasses.replace(
            self, given={**self.given, **values}, values={**self.values, **values}
        )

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
        others = [c for c, _ in flag.owners if not flag.spec.flag or c.attribute != "task"]
        choice = others[0] if others else next(c for c, _ in flag.owners)
        current = self.selected[choice.attribute]
        fields = settings_of(self.classes[choice.attribute])
        wanted = flag.spec.name.replace("_", "")
        if name := next((name for name in fields if name.replace("_", "") == wanted), None):
            advice = f"Did you mean --{choice.flag_name(current, fields[name])}?"
        else:
            owners = " or ".join(component for c, component in flag.owners if c is choice)
            advice = f"Drop it, or set --{choice.attribute} to {owners}."
        return FlagError(flag.name, f"is set, but --{choice.attribute} is {current}. {advice}")


def checked(flag: Flag, value: Any) -> Any:
    try:
        return flag.spec.check(value)
    except SettingError as error:
        problem = error.problem
        is_selector = isinstance(flag.section, Choice) and flag.name == flag.section.attribute
        if is_selector:
            problem += " A plug-in's names need its --plugin."
        if flag.name == "algorithm" and (flags := _FEDAVG_WITH.get(str(value).lower())):
            problem = f"is {value!r}, which is fedavg with {flags}. Set that instead."
        raise FlagError(flag.name, problem) from None


def unknown_flag(name: str, table: Mapping[str, Flag]) -> FlagError:
    listed = [other for other, flag in table.items() if not flag.is_cosmetic]
    spelt_out = re.sub(r"(?<![^_])lr$", "learning_rate", name)
    if re.fullmatch(r"((client|server)_)?(weight_decay|wd)", name):
        side = "server" if name.startswith("server") else "client"
        hint = (
            f" For that of PyTorch's SGD and Adam, set --{side}_l2_strength. For decoupled decay, "
            f"set --{side}_optimizer=adamw and --{side}_adamw_weight_decay."
        )
    elif all(f"{side}_{spelt_out}" in table for side in SIDES):
        hint = f" Did you mean {' or '.join(f'--{side}_{spelt_out}' for side in SIDES)}?"
    else:
        prefixed = [f"--{other}" for other in listed if other.endswith(f"_{name}")]
        guess = f" Did you mean {' or '.join(prefixed)}?" if 0 < len(prefixed) <= 3 else ""
        hint = guess or did_you_mean(spelt_out, listed, "--{}") or " See --help."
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


class _Selector(NamedTuple):
    """Finds the components that some flags select."""

    table: Mapping[str, Flag]
    extras: Extras

    def one(self, attribute: str, values: Mapping[str, Any]) -> tuple[str, Any]:
        """A component's name and class."""
        choice, flag = _BY_FLAG[attribute], self.table[attribute]
        if flag.section is not choice:  # A plug-in's flag hides it.
            return choice.default, choice.registry[choice.default]
        name = checked(flag, values.get(attribute, choice.default))
        return self.extras.get(attribute) or (name, choice.registry[name])

    def every(self, values: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, type]]:
        """The names and the classes, by selecting flag."""
        names, classes = {}, {}
        for attribute in _BY_FLAG:
            names[attribute], classes[attribute] = self.one(attribute, values)
        return names, classes


def _layered_defaults(
    selector: _Selector, preset: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The preset's over the method's over the task's."""
    asked = {**preset, **given}
    _, task = selector.one("task", asked)
    of_method: dict[str, Any] = {}
    for attribute in ("selection", "protocol", "algorithm"):
        _, component = selector.one(attribute, {**task.defaults, **asked})
        of_method |= component.flag_defaults
    # With equal steps the rows processed are equal too, and say nothing of a client.
    by_size = {"client_weighting": "size"} if asked.get("client_steps_per_round") else {}
    return {**by_size, **task.defaults_for(asked), **of_method, **preset}


def _set_optimizer_defaults(
    defaults: dict[str, Any], selected: Mapping[str, str], classes: Mapping[str, Any]
) -> None:
    for side in SIDES:
        choice = _BY_FLAG[f"{side}_optimizer"]
        name, cls = selected[choice.attribute], classes[choice.attribute]
        for field, value in cls.defaults_in_run(side).items():
            defaults.setdefault(choice.flag_name(name, settings_of(cls)[field]), value)


def _set_default_rates(
    defaults: dict[str, Any], selected: Mapping[str, str], ignored: Mapping[str, Ignored]
) -> None:
    """A task's or preset's rate holds only for the optimizer that it came with."""
    for side in SIDES:
        optimizer, rate = f"{side}_optimizer", f"{side}_learning_rate"
        if selected[optimizer] != defaults.get(optimizer, "sgd"):
            defaults.pop(rate, None)
        if selected[optimizer] == "sgd":
            defaults.setdefault(rate, DEFAULT_RATES[side])
        if rate in ignored:
            defaults[rate] = 0.0


def _with_plain_extensions(
    flags: Mapping[str, Any],
) -> tuple[dict[str, Any], Extensions, dict[str, Any]]:
    """The flags, with labels in place of functions and data; the extensions; those objects."""
    given = dict(flags)
    try:
        extensions = Extensions(given.get("preset"), given.get("plugin") or ())
    except SettingError as error:
        raise FlagError(error.name, error.problem) from None
    if "plugin" in given:
        given["plugin"] = extensions.plugin
    objects = {name: value for name, value in given.items() if functions.is_object(name, value)}
    given |= {name: functions.label_of(name, value) for name, value in objects.items()}
    if given.get("data") is not None and given.setdefault("task", "dataset") != "dataset":
        raise FlagError("data", "is set, and so is --task, which it takes the place of. Drop one.")
    return given, extensions, objects


def resolve(flags: Mapping[str, Any]) -> Resolved:
    """Loads the plug-ins, and works out which components are selected."""
    given, extensions, objects = _with_plain_extensions(flags)
    programs = plugins.load(extensions.plugin)
    extras = {
        choice.attribute: _unfold(choice, given[choice.attribute], given)
        for choice in CHOICES
        if isinstance(given.get(choice.attribute), choice.registry.base)
    }
    if functions.names_one("client_optimizer", own := given.get("client_optimizer")):
        extras["client_optimizer"] = str(own), UsersOptimizer
    table = flag_table(extras)
    for name in given:
        if name not in table:
            raise unknown_flag(name, table)

    selector = _Selector(table, extras)
    defaults = _layered_defaults(selector, _preset_flags(extensions.preset), given)
    ignored = ignored_flags(table, defaults | given, *selector.every(defaults | given))
    defaults = {name: value for name, value in defaults.items() if name not in ignored}
    defaults |= {name: why.fixed for name, why in ignored.items() if why.fixed is not None}
    # An object brings all its fields along, whether or not they were meant.
    given = {name: value for name, value in given.items() if name in flags or name not in ignored}
    selected, classes = selector.every(defaults | given)
    code = {
        a: plugins.digest_of(cls, programs) for a, cls in classes.items() if not is_built_in(cls)
    }
    _set_optimizer_defaults(defaults, selected, classes)
    _set_default_rates(defaults, selected, ignored)
    # None, for a flag that has no say, is as good as leaving it out.
    given = {
        name: value for name, value in given.items() if value is not None or name not in ignored
    }
    return Resolved(table, given, defaults | given, selected, classes, code, ignored, objects)
