"""Opens a snapshot's files with Transformers: quietly, offline, and without remote code."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import transformers

from fedopt.data.io.hub import Snapshot


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The libraries report new heads and the like, which the callers check for themselves."""
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def opened(kind: Any, snapshot: Snapshot, what: str, **options: Any) -> Any:
    try:
        with quietly():
            return kind.from_pretrained(
                snapshot.folder, local_files_only=True, trust_remote_code=False, **options
            )
    except Exception as error:
        # Transformers, Tokenizers and safetensors share no class of errors.
        if "trust_remote_code" in str(error):
            raise snapshot.error("which needs code of its own, and that is never run.") from None
        raise snapshot.error(f"whose {what} cannot be loaded: {first_line(error)}") from error


def config_of(snapshot: Snapshot) -> Any:
    return opened(transformers.AutoConfig, snapshot, "config.json")
