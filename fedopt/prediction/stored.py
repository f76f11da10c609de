"""A run's settings, weights and data, found again from its folder."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from fedopt.data.clients import FederatedData
from fedopt.errors import FlagError, InputError
from fedopt.experiment.build import assembly, in_memory
from fedopt.experiment.storage import identity
from fedopt.experiment.storage.stored import StoredSettings, config_of
from fedopt.flags import functions
from fedopt.flags.config import PATH_FLAGS, Config
from fedopt.flags.sections import CHOICES
from fedopt.records import checkpoints

_log = logging.getLogger(__name__)

_FREE = ("backend", "devices", "max_new_tokens")
OVERRIDES = ("training_data", *functions.FLAGS, "pretrained", "plugin", *_FREE)
"""Where the run's files are now, where to compute, and how much to write."""
_MODEL = ("task", "modelling")
"""The sections of the flags that shape a model."""


class StoredRun(StoredSettings):
    """The run whose results are in `folder`.

    Args:
        overrides: Any of `OVERRIDES`, and the components that the run was given as objects.
    """

    def __init__(self, folder: str | os.PathLike[str], overrides: Mapping[str, Any]) -> None:
        given = dict(overrides)
        data = given.get("training_data")
        if functions.is_object("data", data) or (isinstance(data, str) and ".py:" in data):
            given["data"] = given.pop("training_data")
        elif not isinstance(data, str | os.PathLike | None):
            given["training_data"] = in_memory.table_file(data)
        self._overrides = {name: value for name, value in given.items() if value}
        super().__init__(folder, self._overrides)
        self.is_personal = bool(self.manifest.data.get("personal"))
        objects = [choice.attribute for choice in CHOICES]
        for name, value in self._overrides.items():
            if name not in OVERRIDES and (name not in objects or isinstance(value, str)):
                raise InputError(f"{name}= cannot change. These can: {', '.join(OVERRIDES)}.")
            if name in (*functions.FLAGS, "pretrained") and not self.settings.get(name):
                raise FlagError(name, f"is set, but {self.name} was trained without it.")
        has_prompts = self.settings.get("max_new_tokens") or self.settings.get("text_prompt_column")
        if "max_new_tokens" in self._overrides and not has_prompts:
            raise FlagError(
                "max_new_tokens", f"is set, but {self.name} generates no text. Drop it."
            )
        self.round_num = self._chosen_round()

    def _function(self, flag: str) -> Any:
        try:
            return super()._function(flag)
        except FlagError as error:
            problem = re.sub(r"(?<![a-z_])data=", "training_data=", error.problem)
            raise FlagError("training_data" if flag == "data" else flag, problem) from None

    def _chosen_round(self) -> int:
        run, folder = self.manifest, self.files.checkpoints
        is_done = run.status == "done"
        with checkpoints.newest((self.files, run), at_most=run.result_round) as found:
            if found is None or (is_done and found.round_num != run.result_round):
                raise InputError(
                    f"The weights of {self.name} are gone: {folder} has no sound checkpoint of its "
                    "result's round. Copy that folder too, or run the same command again."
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

    def sources(self) -> list[Path]:
        """The user's files and folders that the run was made from, as far as they are known."""
        flags = [flag for flag in (*PATH_FLAGS, "pretrained") if self.settings.get(flag)]
        named = {flag: [self.found(flag), self._overrides.get(flag)] for flag in flags}
        for flag in (f for f in functions.FLAGS if functions.names_one(f, self.settings.get(f))):
            texts = [
                self.kept.get("paths", {}).get(flag),
                self.settings[flag],
                self._overrides.get(flag),
            ]
            named[flag] = [
                str(t).rpartition(":")[0] for some in texts for t in functions.each(some)
            ]
        paths = [path for found in named.values() for path in found]
        paths += [*self.kept.get("plugins", ()), self._overrides.get("training_data")]
        given = [Path(p).expanduser() for p in paths if p and isinstance(p, str | os.PathLike)]
        return [path.resolve() for path in given if path.exists()]

    def config(self, sections: Collection[str] = (), **further: Any) -> Config:
        """Of the model's flags, and those of these sections. The others keep their defaults."""
        wanted = {*_MODEL, *sections}
        flags = self.flags(wanted) | dict.fromkeys(("data_path", "initial_weights"))
        flags.pop("topology", None)
        if written := flags.get("partition_file_path"):
            flags["partition_file_path"] = self.found("partition_file_path") or written
        if flags.pop("server_data_path", None) or "data" not in wanted:
            # The server's rows play no part here, but a method may insist on some.
            has_rows = any(map(self.settings.get, ("server_examples", "server_data_path")))
            flags["server_examples"] = 1 if "algorithm" in wanted and has_rows else None
        if self.settings.get("client_model") and "algorithm" not in wanted:
            flags["algorithm"] = "local"
        flags |= {n: self._overrides[n] for n in self._overrides.keys() & {*_FREE}}
        config = config_of(flags | further, {})
        config = dataclasses.replace(config, width=self.manifest.data.get("width"))
        left_out = {f"--{choice.attribute}" for choice in CHOICES if choice.attribute not in wanted}
        for name in identity.changed_code(config, self.manifest):
            if name not in left_out:
                raise InputError(
                    f"The code of {name} is not that with which {self.name} was trained, so its "
                    "weights may mean something else now. Put that code back, or train again. "
                    "`fedopt export` to an .npz file gives the weights without any code."
                )
        return config

    def training_data(
        self, reason: str, needs_classes: tuple[str, str] | None = None
    ) -> FederatedData:
        """The data as the run had it. `reason` says why it is needed, as a sentence's start."""
        given, path = self.settings.get("data_path"), self._overrides.get("training_data")
        if given and not path:
            path = self.found("data_path")
            if path is None:
                raise InputError(
                    f"{reason}, so its training data is needed, but {given} is gone. "
                    "Say where it is with --training_data."
                )
        elif path and not Path(path).expanduser().exists():
            raise FlagError("training_data", f"names {path}, which does not exist.")
        config = self.config(("data", "partition"), data_path=path and os.fspath(path))
        if config.partition.fingerprint() != self.manifest.data.get("partition"):
            raise FlagError(
                "partition_file_path", f"is not as it was when {self.name} was trained."
            )
        _log.info("%s, so its training data is read.", reason)
        data = assembly.load_data(config, needs_classes)
        if data.fingerprint != self.manifest.data.get("fingerprint"):
            raise InputError(
                f"{reason}, so its training data is needed, but {path or 'the data'} is not what "
                "it was trained on. Name the original with --training_data."
            )
        return data
