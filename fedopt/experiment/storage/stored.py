"""A stored run's settings and files, found again from its folder."""

import functools
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedopt import plugins, presets
from fedopt.data.io import hub
from fedopt.errors import FlagError, InputError, SettingError
from fedopt.experiment.storage import preprocessing
from fedopt.flags import functions
from fedopt.flags.config import PATH_FLAGS, Config, is_path
from fedopt.flags.general import Starting
from fedopt.flags.resolve import resolve
from fedopt.flags.sections import CHOICES, SIDES
from fedopt.flags.table import flag_table
from fedopt.records.layout import MANIFEST_FILE, RunFiles
from fedopt.records.manifest import Manifest
from fedopt.tasks import pretrained

_OF_THE_MACHINE = ("devices", "threads", "executor", "workers", "max_client_state_mb", "debug")
_BESIDE_RESUME = (
    "total_rounds",
    *PATH_FLAGS,
    *functions.FLAGS,
    "pretrained",
    "plugin",
    *_OF_THE_MACHINE,
)


def _hint(place: Path) -> str:
    if (named := Path("runs", "results", place.name) / MANIFEST_FILE).is_file():
        return f" Did you mean {named.parent}?"
    inside = sorted(path.parent for path in place.glob(f"**/{MANIFEST_FILE}"))
    if len(inside) > 1:
        return f" It holds {len(inside):,}, such as {inside[0]}. A report's page names the winners."
    return f" Did you mean {inside[0]}?" if inside else ""


def _files_of(run: Path) -> RunFiles:
    if run.name == MANIFEST_FILE:
        run = run.parent
    if not (run / MANIFEST_FILE).is_file():
        raise InputError(f"{run} is not a run's folder, such as runs/results/NAME.{_hint(run)}")
    return RunFiles.holding(Path(os.path.normpath(run.absolute())))


class StoredSettings:
    """The run whose results are in `folder`.

    Args:
        given: Where the run's files are now, and the components that it had as objects, by flag.
    """

    def __init__(self, folder: str | os.PathLike[str], given: Mapping[str, Any]) -> None:
        self.files = _files_of(Path(folder).expanduser())
        self.manifest = Manifest.read(self.files.manifest)
        self.name, self.settings = self.files.name, self.manifest.settings
        self.kept = preprocessing.read(self.files)
        self._given = given

    def found(self, flag: str) -> str | None:
        """The file or folder that one of the run's flags named, if it is still there."""
        return self._found(self.kept.get("paths", {}).get(flag), self.settings[flag])

    def _found(self, absolute: str | None, given: str) -> str | None:
        """Where it was, or else where the run's own flag leads from here or beside the runs."""
        places = [absolute, Path(given).expanduser(), self.files.root.parent / given]
        return next((str(place) for place in places if place and Path(place).exists()), None)

    @functools.cached_property
    def _plugins(self) -> list[str]:
        """Those that can be found, loaded. One that is gone may not be needed."""
        found = self._given.get("plugin")
        if not found:
            given = self.settings.get("plugin") or []
            pairs = zip(self.kept.get("plugins") or given, given, strict=False)
            found = [self._found(*pair) if pair[1].endswith(".py") else pair[1] for pair in pairs]
        found = [found] if isinstance(found, str | os.PathLike) else found
        found = [os.fspath(plugin) for plugin in found if plugin]
        plugins.load(found)
        return found

    def _function(self, flag: str) -> Any:
        if (given := self._given.get(flag)) is not None:
            return given
        texts, paths = self.settings[flag], self.kept.get("paths", {}).get(flag, "")
        if not isinstance(texts, list):
            return self._found_function(flag, texts, paths)
        pairs = zip(texts, paths or texts, strict=False)
        return [self._found_function(flag, *pair) for pair in pairs]

    def _found_function(self, flag: str, text: str, path: str) -> str:
        if functions.is_label(text):
            raise FlagError(
                flag,
                f"was the Python function {text} when {self.name} was trained. Give it again: "
                f"{flag}=function in Python, or --{flag}=FILE.py:NAME.",
            )
        file, _, function = text.rpartition(":")
        if (found := self._found(path.rpartition(":")[0], file)) is None:
            raise _gone(flag, text)
        return f"{found}:{function}"

    @functools.cached_property
    def _pretrained(self) -> dict[str, str | None]:
        """The flags that name the very files which the run began with. It has no copy of them."""
        given, revision = self.settings["pretrained"], self.manifest.model.get("revision")
        name = self._given.get("pretrained") or (given if revision else self.found("pretrained"))
        if name is None:
            raise _gone("pretrained", given)
        name = os.fspath(name)
        revision = None if hub.is_folder(name) else revision
        found = pretrained.snapshot(name, revision)
        if found.fingerprint != self.manifest.model.get("pretrained"):
            raise found.error(f"whose files are not those that {self.name} was trained from.")
        return {"pretrained": name, "pretrained_revision": revision}

    def flags(self, sections: Collection[str]) -> dict[str, Any]:
        """Those of these sections, with the code and the pretrained model where they are now."""
        flags: dict[str, Any] = {"plugin": self._plugins}
        for choice in (choice for choice in CHOICES if choice.attribute in sections):
            name = self.settings.get(choice.attribute)
            if functions.names_one(choice.attribute, name):
                continue
            if name is not None and choice.attribute in self._given:
                flags[choice.attribute] = self._given[choice.attribute]
            elif name is not None and name not in choice.registry.names():
                raise InputError(
                    f"{self.name} was trained with the {choice.registry.kind} {name!r}, which is "
                    "not built in. Name its file with --plugin; or, if it was given as an object, "
                    f"give that again in Python: {choice.attribute}=..."
                )
        table, named = flag_table(), {*sections} - flags.keys()
        for name in self.settings.keys() & table.keys() - {"plugin"}:
            owners = {choice.attribute for choice, _ in table[name].owners}
            if (owners or {table[name].section.attribute}) & named:
                flags[name] = self.settings[name]
        if self.settings.get("pretrained"):
            flags |= self._pretrained
        for flag in (
            flag for flag in functions.FLAGS if functions.names_one(flag, flags.get(flag))
        ):
            flags[flag] = self._function(flag)
        return flags | {"experiment_name": self.name, "root_output_dir": str(self.files.root)}


def _gone(flag: str, was: str) -> FlagError:
    return FlagError(flag, f"was {was}, which is gone. Say where it is now.")


def config_of(flags: Mapping[str, Any], given: Mapping[str, Any]) -> Config:
    """From stored flags, some of which may have no say without the others, and the user's own."""
    strays = {error.name for error in resolve({**flags, **given}).unused()}
    return Config.from_flags({n: v for n, v in flags.items() if n not in strays} | dict(given))


def asked(flags: Mapping[str, Any]) -> tuple[Config, Starting]:
    """The run that the flags of `fedopt run` mean, --resume and --restart among them."""
    given = dict(flags)
    try:
        start = Starting(given.pop("resume", None), given.pop("restart", False))
    except SettingError as error:
        raise FlagError(error.name, error.problem) from None
    config = Config.from_flags(given) if start.resume is None else _resumed(start.resume, given)
    return config, start


def _resumed(folder: str, given: dict[str, Any]) -> Config:
    run, table = StoredSettings(folder, given), flag_table()
    objects = {c.attribute for c in CHOICES if isinstance(given.get(c.attribute), c.registry.base)}
    execution = {name for name, flag in table.items() if flag.section.attribute == "execution"}
    for name in given.keys() - {*_BESIDE_RESUME, *objects, *execution}:
        raise FlagError(
            name,
            "is set, but --resume goes on under the run's own settings. Only --total_rounds, "
            "paths and where it runs may be given beside it.",
        )
    for name in given.keys() & {*functions.FLAGS} - objects:
        if not functions.names_one(name, run.settings.get(name)):
            raise FlagError(name, f"is set, but {run.name} was trained without such a function.")
    flags = run.flags({flag.section.attribute for flag in table.values()})
    if "topology" in given and not is_path("topology", flags.get("topology")):
        raise FlagError("topology", f"is set, but {run.name} was trained without such a file.")
    for name in {*PATH_FLAGS} - given.keys():
        if is_path(name, flags.get(name)):
            flags[name] = run.found(name)
            if flags[name] is None:
                raise _gone(name, run.settings[name])
    for name in _OF_THE_MACHINE:
        flags.pop(name, None)
    if flags.get("preset") not in presets.available():
        flags.pop("preset", None)
    for steps in (f"{side}_lr_total_steps" for side in SIDES):
        # A schedule that ends with the run would leave further rounds at its last rate.
        if flags.get(steps) == flags.get("total_rounds"):
            flags.pop(steps, None)
    return config_of(flags, {n: v for n, v in given.items() if n not in ("plugin", "pretrained")})
