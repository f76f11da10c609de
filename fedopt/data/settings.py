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
    server_examples: int | None = setting(
        None, "Take this many training examples from the clients, for the server.", at_least=1
    )
    server_data_path: str | None = setting(
        None,
        "A file of the server's own examples, laid out as for `fedopt predict`.",
        role="method",
    )

    @property
    def path(self) -> Path | None:
        return None if self.data_path is None else Path(self.data_path).expanduser()

    @property
    def server_path(self) -> Path | None:
        return None if self.server_data_path is None else Path(self.server_data_path).expanduser()

    def _check_server_path(self, path: Path) -> None:
        flag, given = "server_data_path", self.server_data_path
        if self.server_examples is not None:
            raise SettingError(flag, "is set, and so is --server_examples. Drop one.")
        if not given or not path.exists():
            raise SettingError(flag, f"names {given!r}, which does not exist.")
        if self.path is None:
            return
        servers, clients = path.resolve(), self.path.resolve()
        if servers.is_relative_to(clients) or clients.is_relative_to(servers):
            raise SettingError(
                flag,
                "overlaps with --data_path, so the server might train on test rows. Keep its rows "
                "elsewhere, or use --server_examples.",
            )

    def validate(self) -> None:
        if self.server_path is not None:
            self._check_server_path(self.server_path)
        if self.path is None:
            return
        if self.use_synthetic_data:
            raise SettingError("data_path", "would be ignored with --use_synthetic_data. Drop one.")
        if not self.data_path or not self.path.exists():
            raise SettingError("data_path", f"names {self.data_path!r}, which does not exist.")
