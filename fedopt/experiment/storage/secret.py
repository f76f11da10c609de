"""The seed of a private run's noise and sampling. Whoever has it can take the noise off again."""

import re
from pathlib import Path
from secrets import randbits

from fedopt.errors import InputError
from fedopt.flags.config import Config
from fedopt.records import atomic, checkpoints

FILE = "privacy.secret"
_BYTES = 32


def seed_of(config: Config, is_new: bool) -> int | None:
    """The secret that the run has, or else a new one. None if it needs none."""
    if config.privacy.flag is None or config.privacy.dp_seed is not None:
        return None
    path = config.files.checkpoints / FILE
    if is_new or not checkpoints.exist(path.parent):
        return randbits(8 * _BYTES)
    text = path.read_bytes().strip() if path.exists() else b""
    if not re.fullmatch(b"[0-9a-f]{%d}" % (2 * _BYTES), text):
        raise InputError(
            f"{path} is missing or damaged, and the run cannot go on without its noise's seed. "
            "Put it back, or start afresh with --restart."
        )
    return int(text, 16)


def keep(config: Config, seed: int) -> None:
    """Only the holder of the run's lock may call it."""
    with atomic.replacing(config.files.checkpoints / FILE) as file:
        Path(file.name).chmod(0o600)
        file.write(b"%0*x\n" % (2 * _BYTES, seed))
