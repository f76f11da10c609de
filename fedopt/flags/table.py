"""Every flag of a run, each with a record of who owns it."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fedopt.errors import InputError
from fedopt.flags.sections import CHOICES, SECTIONS, SIDES, Choice, FlagGroup
from fedopt.registry import is_built_in
from fedopt.settings import Role, Setting, settings_of

_log = logging.getLogger(__name__)

_COSMETIC = Setting("name", str, None, optional=True)
_NEVER_HIDDEN = (
    *("task", "data", "training", "algorithm", "monitoring", "output", "extensions"),
    *(f"{side}_{part}" for side in SIDES for part in ("optimizer", "lr_schedule")),
)


class Owner(NamedTuple):
    choice: Choice
    component: str


@dataclass
class Flag:
    name: str
    spec: Setting
    section: FlagGroup | Choice
    owners: list[Owner] = field(default_factory=list)
    """The components that read it; none for a flag that every run has."""

    @property
    def is_cosmetic(self) -> bool:
        """Accepted for the sake of existing commands, but neither listed nor logged."""
        return self.spec is _COSMETIC

    @property
    def role(self) -> Role:
        if isinstance(self.section, FlagGroup) and not self.section.identifies:
            return "ignored"
        return self.spec.role or self.section.role

    def applies(self, selected: Mapping[str, str]) -> bool:
        """Whether a run with these components, by selecting flag, reads this flag."""
        return not self.owners or any(selected[c.attribute] == name for c, name in self.owners)


Extras = Mapping[str, tuple[str, type]]
"""Unregistered components, as (name, class) by selecting flag."""


def group_flags(group: FlagGroup) -> dict[str, Flag]:
    specs = settings_of(group.settings).values()
    return {group.flag_name(spec): Flag(group.flag_name(spec), spec, group) for spec in specs}


def _choice_flags(choice: Choice, extras: Extras) -> Iterator[Flag]:
    classes = {name: choice.registry[name] for name in choice.registry}
    if choice.attribute in extras:
        name, cls = extras[choice.attribute]
        classes[name] = cls
    selector = Setting(choice.attribute, str, choice.default, choice.help, choices=tuple(classes))
    yield Flag(choice.attribute, selector, choice)
    for component, cls in classes.items():
        specs = dict(settings_of(cls))
        if choice.attribute in (f"{side}_optimizer" for side in SIDES):
            specs.setdefault(_COSMETIC.name, _COSMETIC)
        for spec in specs.values():
            yield Flag(choice.flag_name(component, spec), spec, choice, [Owner(choice, component)])


def flag_table(extras: Extras | None = None) -> dict[str, Flag]:
    """The flags of everything that is registered now, by name."""
    registered: tuple = tuple((name, c.registry[name]) for c in CHOICES for name in c.registry)
    return _table(registered, tuple((extras or {}).items()))


@functools.lru_cache(4)
def _table(registered: tuple, given: tuple[tuple[str, tuple[str, type]], ...]) -> dict[str, Flag]:
    """All the points of a grid share one."""
    extras = dict(given)
    table: dict[str, Flag] = {}
    for section in SECTIONS:
        if isinstance(section, FlagGroup):
            flags = list(group_flags(section).values())
        else:
            flags = list(_choice_flags(section, extras))
        for flag in flags:
            first = table.setdefault(flag.name, flag)
            if first is flag:
                continue
            if _may_be_hidden(first, flag, extras) or _may_be_hidden(flag, first, extras):
                _warn_of_hidden(flag.name)
                table[flag.name] = flag if _is_plugins(flag, extras) else first
            else:
                _check_shared(first, flag)
                first.owners += flag.owners
    return table


def _is_plugins(flag: Flag, extras: Extras) -> bool:
    if not flag.owners:
        return False
    choice, component = flag.owners[0]
    is_unregistered = choice.attribute in extras and extras[choice.attribute][0] == component
    return is_unregistered or not is_built_in(choice.registry[component])


def _may_be_hidden(ours: Flag, theirs: Flag, extras: Extras) -> bool:
    """A plug-in keeps its flag when fedopt gains one of that name, unless no run can do without."""
    if _is_plugins(ours, extras) or not _is_plugins(theirs, extras) or _is_shared(ours, theirs):
        return False
    is_one_components = len(ours.owners) == 1 and ours.owners[0].component in ours.name
    return is_one_components or ours.section.attribute not in _NEVER_HIDDEN


@functools.cache
def _warn_of_hidden(name: str) -> None:
    _log.warning("A plug-in's --%s hides the built-in flag of that name.", name)


def _is_shared(first: Flag, second: Flag) -> bool:
    """Two components may share a flag on purpose, but never because their names run together."""
    same_field = (first.spec.name, first.spec.kind) == (second.spec.name, second.spec.kind)
    on_purpose = first.section is second.section or first.spec.flag or second.spec.flag
    return bool(first.owners and second.owners and same_field and on_purpose)


def _check_shared(first: Flag, second: Flag) -> None:
    if not _is_shared(first, second):
        choice, component = (second.owners or first.owners)[0]
        raise InputError(
            f"The {choice.registry.kind} {component!r} would define --{first.name}, which is "
            "taken. Rename the component or its field."
        )
