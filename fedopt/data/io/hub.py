"""A pretrained model's files: a folder of the user's, or one commit from Hugging Face's hub.

Only settings, vocabularies and safetensors are ever fetched or opened: no code, and no pickle.
"""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedopt.data import fingerprint
from fedopt.errors import FlagError

_log = logging.getLogger(__name__)

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = (
    *("config.json", "generation_config.json", "*processor_config.json", _INDEX),
    *("*token*.json", "vocab*.json", "vocab*.txt", "merges.txt", "*.model", "*.spm", "*.codes"),
    "chat_template.jinja",
)


@dataclass(frozen=True)
class Snapshot:
    name: str
    """On the hub; or a folder's absolute path."""
    revision: str | None
    """The commit; None for a folder."""
    folder: Path
    """It holds the small files. The weights come with `weight_files`."""

    def error(self, problem: str) -> FlagError:
        return FlagError("pretrained", f"names {self.name}, {problem}")

    def small_files(self) -> list[Path]:
        found = {path for pattern in _SMALL_FILES for path in self.folder.glob(pattern)}
        return sorted(filter(Path.is_file, found))

    def weight_files(self) -> list[Path]:
        """Downloads those that are not here yet."""
        paths = [self.folder / name for name in self._weight_names()]
        for path in paths:
            if not path.is_file() and not self._fetched(path.name):
                raise self.error(
                    f"which has no {path.name}. Weights are read only from safetensors, as other "
                    "formats can run code. Transformers' `save_pretrained` writes that."
                )
        return paths

    def _weight_names(self) -> list[str]:
        if (self.folder / _WEIGHTS).is_file() or not (self.folder / _INDEX).is_file():
            return [_WEIGHTS]
        try:
            shards = json.loads((self.folder / _INDEX).read_bytes())["weight_map"].values()
            return sorted({Path(name).name for name in shards})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self.error(f"whose {_INDEX} is damaged ({error}).") from error

    def _fetched(self, file: str) -> bool:
        from huggingface_hub import errors, hf_hub_download

        if self.revision is None:
            return False
        with _explained(self.name, self.revision):
            try:
                hf_hub_download(self.name, file, revision=self.revision)
            except errors.RemoteEntryNotFoundError:
                return False
        return True

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of every file that is used, so that a commit which edits only the README changes none."""
        return fingerprint.of_files([*self.small_files(), *self.weight_files()])


@contextlib.contextmanager
def _explained(name: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    def refusal(problem: str) -> FlagError:
        return FlagError("pretrained", f"names {name}, which {problem}")

    try:
        yield
    except errors.HFValidationError:
        raise refusal("is no folder, and no name of the form OWNER/MODEL.") from None
    except errors.RevisionNotFoundError:
        raise FlagError("pretrained_revision", f"is {revision!r}, which {name} has not.") from None
    except errors.GatedRepoError:
        raise refusal("is gated. Accept its terms on the hub, and run `hf auth login`.") from None
    except errors.RepositoryNotFoundError:
        raise refusal(
            "is no folder, and no model on the hub. For a private one, run `hf auth login`."
        ) from None
    except Exception as error:
        # The hub's client lets through the errors of whichever HTTP library it is built on.
        cause = (str(error.__cause__ or error) or type(error).__name__).splitlines()[0]
        raise refusal(
            f"is no folder, is not in Hugging Face's cache, and cannot be fetched: {cause}\n"
            "Check the name and the network, or give a folder that holds the model."
        ) from error


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    from huggingface_hub import utils

    with contextlib.ExitStack() as stack:
        is_users_choice = "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ
        if not (is_users_choice or utils.are_progress_bars_disabled()):
            utils.disable_progress_bars()
            stack.callback(utils.enable_progress_bars)
        yield


def _checked(snapshot: Snapshot) -> Snapshot:
    if (snapshot.folder / "adapter_config.json").is_file():
        raise snapshot.error(
            "which is an adapter. Name its base model; --initial_weights starts from a run."
        )
    if not (snapshot.folder / "config.json").is_file():
        raise snapshot.error("which has no config.json, so Transformers did not save it.")
    return snapshot


@functools.cache
def _from_hub(name: str, revision: str | None) -> Snapshot:
    """Asks once, so that all the runs of a process get one commit. Offline, the cache answers."""
    from huggingface_hub import snapshot_download

    with _explained(name, revision), _without_progress_bars():
        folder = snapshot_download(
            name, revision=revision, allow_patterns=list(_SMALL_FILES), ignore_patterns="*/*"
        )
    _log.info("%s: revision %s", name, Path(folder).name)
    return _checked(Snapshot(name, Path(folder).name, Path(folder)))


def is_folder(name: str) -> bool:
    """A folder wins over a model of the same name on the hub, as it does in Transformers."""
    return os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112


def snapshot_of(name: str, revision: str | None) -> Snapshot:
    if os.path.isfile(name):  # noqa: PTH113
        raise FlagError("pretrained", f"names {name}, which is a file. Name the model's folder.")
    if not is_folder(name):
        return _from_hub(name, revision)
    if revision is not None:
        raise FlagError("pretrained_revision", "is set, but --pretrained is a folder. Drop it.")
    folder = Path(name).expanduser().resolve()
    return _checked(Snapshot(str(folder), None, folder))
