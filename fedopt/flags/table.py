"""Every flag of a run, each with a record of who owns it."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fedopt import released
from fedopt.errors import InputError
from fedopt.flags.sections import SECTIONS, SIDES, Choice, Group
from fedopt.settings import Role, Setting, settings_of

_log = logging.getLogger(__name__)

_COSMETIC = Setting("name", str, None, optional=True)


class Owner(NamedTuple):
    choice: Choice
    component: str


@dataclass
class Flag:
    name: str
    spec: Setting
    section: Group | Choice
    owners: list[Owner] = field(default_factory=list)
    """The components that read it; none for a flag that every run has."""

    @property
    def is_cosmetic(self) -> bool:
        """Accepted for the sake of existing commands, but neither listed nor logged."""
        return self.spec is _COSMETIC

    @property
    def role(self) -> Role:
        if isinstance(self.section, Group) and not self.section.identifies:
            return "ignored"
        return self.spec.role or self.section.role

    def applies(self, selected: Mapping[str, str]) -> bool:
        """Whether a run with these components, by selecting flag, reads this flag."""
        return not self.owners or any(selected[c.attribute] == name for c, name in self.owners)


Extras = Mapping[str, tuple[str, type]]
"""Unregistered components, as (name, class) by selecting flag."""


def _flags_of(choice: Choice, extras: Extras) -> Iterator[Flag]:
    classes = {name: choice.registry[name] for name in choice.registry}
    classes.update([extras[choice.attribute]] if choice.attribute in extras else [])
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
    table: dict[str, Flag] = {}
    for section in SECTIONS:
        if isinstance(section, Group):
            specs = settings_of(section.settings).values()
            flags = [Flag(section.flag_name(spec), spec, section) for spec in specs]
        else:
            flags = list(_flags_of(section, extras or {}))
        for flag in flags:
            first = table.setdefault(flag.name, flag)
            if first is flag:
                continue
            if _yields(first, flag, extras or {}) or _yields(flag, first, extras or {}):
                _warn_of_hidden(flag.name)
                table[flag.name] = flag if _is_plugins(flag, extras or {}) else first
            else:
                _check_shared(first, flag)
                first.owners += flag.owners
    return table


def _is_plugins(flag: Flag, extras: Extras) -> bool:
    return any(
        component == extras.get(choice.attribute, ("",))[0]
        or not released.is_built_in(choice.registry[component])
        for choice, component in flag.owners[:1]
    )


def _yields(ours: Flag, theirs: Flag, extras: Extras) -> bool:
    """Whether a plug-in's flag may hide ours, which is newer than the plug-in may be."""
    if _is_plugins(ours, extras) or not _is_plugins(theirs, extras) or _are_one(ours, theirs):
        return False
    if not ours.owners:
        return not released.had_general_flag(ours.name)
    choice, component = ours.owners[0]
    return not released.had_component(choice.registry.kind, component)


@functools.cache
def _warn_of_hidden(name: str) -> None:
    _log.warning("A plug-in's --%s hides the built-in flag of that name.", name)


def _are_one(first: Flag, second: Flag) -> bool:
    """Two components may share a flag on purpose, but never because their names run together."""
    same_field = (first.spec.name, first.spec.kind) == (second.spec.name, second.spec.kind)
    on_purpose = first.section is second.section or first.spec.flag or second.spec.flag
    return bool(first.owners and second.owners and same_field and on_purpose)


def _check_shared(first: Flag, second: Flag) -> None:
    if not _are_one(first, second):
        choice, component = (second.owners or first.owners)[0]
        raise InputError(
            f"The {choice.registry.kind} {component!r} would define --{first.name}, which is "
            "taken. Rename the component or its field."
        )
