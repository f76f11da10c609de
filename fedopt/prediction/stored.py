"""A run's settings, weights and data, found again from its folder."""

import contextlib
import functools
import json
import logging
import math
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from fedopt import plugins
from fedopt.data import hub
from fedopt.data.clients import FederatedData
from fedopt.errors import FlagError, InputError
from fedopt.experiment import assembly, in_memory, kept
from fedopt.flags import modelling
from fedopt.flags.config import Config
from fedopt.flags.resolve import resolve
from fedopt.flags.sections import CHOICES
from fedopt.flags.table import flag_table
from fedopt.records import checkpoints
from fedopt.records.layout import MANIFEST_FILE, RunFiles
from fedopt.records.manifest import Manifest
from fedopt.tasks import pretrained

_log = logging.getLogger(__name__)

OVERRIDES = ("training_data", "model", "pretrained", "plugin", "backend", "devices")
"""Where the run's files are now, and where to compute."""
_MODEL = ("task", "modelling")
"""The sections of the flags that shape a model."""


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


class StoredRun:
    """The run whose results are in `folder`.

    Args:
        overrides: Any of `OVERRIDES`, and the components that the run was given as objects.
    """

    def __init__(self, folder: str | os.PathLike[str], overrides: Mapping[str, Any]) -> None:
        self.files = _files_of(Path(folder).expanduser())
        self.manifest = Manifest.read(self.files.manifest)
        self.name, self.settings = self.files.name, self.manifest.settings
        self.is_personal = bool(self.manifest.data.get("personal"))
        given = dict(overrides)
        if not isinstance(given.get("training_data"), str | os.PathLike | None):
            given["training_data"] = in_memory.table_file(given["training_data"])
        self._overrides = {name: value for name, value in given.items() if value}
        objects = [choice.attribute for choice in CHOICES]
        for name, value in self._overrides.items():
            if name not in OVERRIDES and (name not in objects or isinstance(value, str)):
                raise InputError(f"{name}= cannot change. These can: {', '.join(OVERRIDES)}.")
            if name in ("model", "pretrained") and not self.settings.get(name):
                raise FlagError(name, f"is set, but {self.name} was trained without it.")
        self.round_num = self._chosen_round()
        self.kept = self._read_kept()

    def _chosen_round(self) -> int:
        run, folder = self.manifest, self.files.checkpoints
        is_done = run.status == "done"
        with checkpoints.newest(folder, at_most=run.round_num if is_done else math.inf) as found:
            if found is None or (is_done and found.round_num != run.round_num):
                raise InputError(
                    f"The weights of {self.name} are gone: {folder} has no sound checkpoint of its "
                    "last round. Copy that folder too, or run the same command again."
                )
            if not is_done:
                message = "%s is not done but %s. These are its weights after round %d."
                _log.warning(message, self.name, run.status, found.round_num)
            return found.round_num

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[checkpoints.Checkpoint]:
        path = self.files.checkpoints / f"round_{self.round_num:06}.npz"
        if not path.exists():
            raise InputError(f"{self.name} has trained on in the meantime. Try again.")
        with contextlib.closing(checkpoints.Checkpoint(path)) as found:
            yield found

    def _read_kept(self) -> dict[str, Any]:
        """Empty for a run that release 0.1.0 stored."""
        path = self.files.checkpoints / kept.FILE
        try:
            content = json.loads(path.read_bytes())
            return content if content["format_version"] == kept.FORMAT else {}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, KeyError) as error:
            _log.warning("%s cannot be read (%s), so the training data is needed.", path, error)
            return {}

    def _found(self, absolute: str | None, given: str) -> str | None:
        """Where it was, or else where the run's own flag leads from here or beside the runs."""
        places = [absolute, Path(given).expanduser(), self.files.root.parent / given]
        return next((str(place) for place in places if place and Path(place).exists()), None)

    @functools.cached_property
    def _plugins(self) -> list[str]:
        """Those that can be found, loaded. One that is gone may not be needed."""
        found = self._overrides.get("plugin")
        if found is None:
            given = self.settings.get("plugin") or []
            pairs = zip(self.kept.get("plugins") or given, given, strict=False)
            found = [self._found(*pair) if pair[1].endswith(".py") else pair[1] for pair in pairs]
        found = [os.fspath(found)] if isinstance(found, str | os.PathLike) else found
        found = [os.fspath(plugin) for plugin in found if plugin]
        for name in self.manifest.plugins_unlike(plugins.load(found)):
            _log.warning("%s has changed since %s was trained.", name, self.name)
        return found

    @functools.cached_property
    def _model(self) -> Any:
        model = self._overrides.get("model") or self.settings["model"]
        if callable(model):
            was = self.settings["model"]
            if modelling.is_label(was) and modelling.label_of(model) != was:
                _log.warning("This is not the function that %s was trained with.", self.name)
            return model
        if modelling.is_label(model):
            raise FlagError(
                "model",
                f"was the Python function {model} when {self.name} was trained. Give it again: "
                "model=function in Python, or --model=FILE.py:NAME.",
            )
        file, _, function = model.rpartition(":")
        if "model" not in self._overrides:
            absolute = self.kept.get("paths", {}).get("model", "").rpartition(":")[0]
            if (found := self._found(absolute, file)) is None:
                raise FlagError("model", f"was {model}, which is gone. Say where it is now.")
            model = f"{found}:{function}"
        modelling.Modelling(model)
        is_file = not modelling.is_label(self.settings["model"])
        if is_file and modelling.fingerprint_of(model) != self.manifest.data.get("model"):
            _log.warning("%s has changed since %s was trained.", file, self.name)
        return model

    @functools.cached_property
    def _pretrained(self) -> dict[str, str | None]:
        """The flags that name the very files which the run began with. It has no copy of them."""
        given, revision = self.settings["pretrained"], self.manifest.model.get("revision")
        name = self._overrides.get("pretrained") or (
            given if revision else self._found(self.kept.get("paths", {}).get("pretrained"), given)
        )
        if name is None:
            raise FlagError("pretrained", f"was {given}, which is gone. Say where it is now.")
        name = os.fspath(name)
        revision = None if hub.is_folder(name) else revision
        found = pretrained.snapshot(name, revision)
        if found.fingerprint != self.manifest.model.get("pretrained"):
            raise found.error(f"whose files are not those that {self.name} was trained from.")
        return {"pretrained": name, "pretrained_revision": revision}

    def config(self, sections: Collection[str] = (), **further: Any) -> Config:
        """Of the model's flags, and those of these sections. The others keep their defaults."""
        flags: dict[str, Any] = {"plugin": self._plugins}
        wanted = {*_MODEL, *sections}
        for choice in (choice for choice in CHOICES if choice.attribute in wanted):
            name = self.settings.get(choice.attribute)
            if name is not None and choice.attribute in self._overrides:
                flags[choice.attribute] = self._overrides[choice.attribute]
            elif name is not None and name not in choice.registry.names():
                raise InputError(
                    f"{self.name} was trained with the {choice.registry.kind} {name!r}, which is "
                    "not built in. Name its file with --plugin; or, if it was given as an object, "
                    f"give that again in Python: {choice.attribute}=..."
                )
        table, objects = flag_table(), flags.keys() & wanted
        for name in self.settings.keys() & table.keys():
            owners = {choice.attribute for choice, _ in table[name].owners}
            if (owners or {table[name].section.attribute}) & (wanted - objects):
                flags[name] = self.settings[name]
        flags |= {"data_path": None, "initial_weights": None, "experiment_name": self.name}
        flags |= {n: self._overrides[n] for n in self._overrides.keys() & {"backend", "devices"}}
        if self.settings.get("pretrained"):
            flags |= self._pretrained
        if self.settings.get("model"):
            flags["model"] = self._model
        return Config.from_flags(self._without_strays(flags | further))

    @staticmethod
    def _without_strays(flags: dict[str, Any]) -> dict[str, Any]:
        """A flag may be shared with, or depend on, a section that was left out."""
        strays = {error.name for error in resolve(flags).unused()}
        return {name: value for name, value in flags.items() if name not in strays}

    def training_data(self, reason: str) -> FederatedData:
        """The data as the run had it. `reason` says why it is needed, as a sentence's start."""
        given, path = self.settings.get("data_path"), self._overrides.get("training_data")
        if given and not path:
            path = self._found(self.kept.get("paths", {}).get("data_path"), given)
            if path is None:
                raise NoTrainingData(
                    f"{reason}, so its training data is needed, but {given} is gone. "
                    "Say where it is with --training_data."
                )
        elif path and not Path(path).expanduser().exists():
            raise FlagError("training_data", f"names {path}, which does not exist.")
        config = self.config(("data", "partition"), data_path=path and os.fspath(path))
        _log.info("%s, so its training data is read.", reason)
        data = assembly.load_data(config)
        if data.fingerprint != self.manifest.data.get("fingerprint"):
            raise NoTrainingData(
                f"{reason}, so its training data is needed, but {path or 'the data'} is not what "
                "it was trained on. Name the original with --training_data."
            )
        return data


class NoTrainingData(InputError):
    """The data that a run was trained on is gone, or has changed."""
