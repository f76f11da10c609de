"""What the path of another tool's file says of its method, its seed and its settings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedopt.errors import SettingError
from fedopt.flags.table import flag_table
from fedopt.settings import Setting

_SEED = re.compile(r"(?i)(?:^|[-_. ,]+)(?:seed|run|trial)[-_= ]?([0-9]{1,18})(?=$|[-_. ,])")
_SETTING = re.compile(r"(?:^|,)(\w+)=([^,]+)")
_GENERIC_NAME = re.compile(r"(?i)(history|histories|metrics|results?|logs?|progress|outputs?)?")


def _without_ending(parts: Sequence[str]) -> list[str]:
    return [*parts[:-1], Path(parts[-1]).stem]


def _method_in(part: str, flags: Mapping[str, Any]) -> str:
    """What is left of a file's or folder's name without its seed and its settings."""
    part = _SETTING.sub(lambda found: "" if found[1] in flags else found[0], part)
    name = _SEED.sub("", part).strip("-_. ,")
    return "" if _GENERIC_NAME.fullmatch(name) else name


def naming_parts(parts: Sequence[str], inner: int) -> list[str]:
    """The last `inner` parts of a path, and as many more as it takes to name a method."""
    flags, names = flag_table(), _without_ending(parts)
    while inner < len(names) and not any(_method_in(name, flags) for name in names[-inner:]):
        inner += 1
    return [name for name in names[-inner:] if not _GENERIC_NAME.fullmatch(name)] or names[-1:]


def typed(spec: Setting, text: str) -> Any:
    if spec.kind is tuple:
        return text
    if spec.kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    is_decimal = spec.kind is not str and re.fullmatch(r"0,\d+|\d+,\d\d?", text)
    try:
        return spec.check(spec.parse(text.replace(",", ".") if is_decimal else text))
    except SettingError:
        return text


def method_of(name: str) -> str:
    flags = flag_table()
    return "/".join(filter(None, (_method_in(part, flags) for part in name.split("/"))))


def seed_of(name: str) -> dict[str, int]:
    seeds = _SEED.findall(name.replace("/", " "))
    return {"seed": int(seeds[-1])} if seeds else {}


def settings_of(parts: Sequence[str]) -> dict[str, Any]:
    flags = flag_table()
    stated = (pair for part in _without_ending(parts) for pair in _SETTING.findall(part))
    return {flag: typed(flags[flag].spec, text) for flag, text in stated if flag in flags}
