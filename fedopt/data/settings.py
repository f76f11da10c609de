from dataclasses import dataclass
from pathlib import Path

from fedopt.errors import SettingError
from fedopt.settings import Settings, setting

VALIDATION_FRACTION = 0.1
"""What a grid that tunes asks for before it has seen the data, which may have a split already."""


@dataclass(frozen=True)
class DataSettings(Settings):
    """Where a task's data comes from, and what is held out."""

    # Reports know the data by its fingerprint, wherever it lay.
    data_path: str | None = setting(
        None, "A file or folder; else the task finds its own data.", role="ignored"
    )
    use_synthetic_data: bool = setting(False, "Use a few tiny made-up clients, to try a setup.")
    partition_seed: int = setting(
        1, "Seeds how examples become clients, splits and evaluation samples.", at_least=0
    )
    validation_fraction: float = setting(
        0.0,
        "Share of each client's training examples held out for eval/*, where the data has no "
        "validation split.",
        at_least=0,
        below=1,
    )

    @property
    def path(self) -> Path | None:
        return None if self.data_path is None else Path(self.data_path).expanduser()

    def validate(self) -> None:
        if self.path is None:
            return
        if self.use_synthetic_data:
            raise SettingError("data_path", "would be ignored with --use_synthetic_data. Drop one.")
        if not self.data_path or not self.path.exists():
            raise SettingError("data_path", f"names {self.data_path!r}, which does not exist.")
