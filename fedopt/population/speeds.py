"""How fast each client computes and communicates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData
from fedopt.errors import SettingError, did_you_mean
from fedopt.population.speed_table import read_speeds
from fedopt.settings import Settings, setting

LOGNORMAL = "lognormal"


class Speed(NamedTuple):
    seconds_per_example: float = 0.0
    download_bytes_per_second: float = math.inf
    upload_bytes_per_second: float = math.inf

    def seconds(self, down: int, rows: float, up: int) -> float:
        """To fetch `down` bytes, train on the rows, and send `up` bytes."""
        return (
            down / self.download_bytes_per_second
            + rows * self.seconds_per_example
            + up / self.upload_bytes_per_second
        )


@dataclass(frozen=True)
class Speeds(Settings):
    client_speeds: str | None = setting(
        None, "Turns the simulated clock on: lognormal, or a table of measured devices."
    )
    lognormal_sigma: float = setting(
        1.0, "The deviation of the logarithm of each of the three speeds.", at_least=0, at_most=10
    )
    lognormal_seconds_per_example: float = setting(
        0.1, "The median client's time to train on one row.", at_least=0, at_most=1e30
    )
    lognormal_download_bytes_per_second: float = setting(
        4e6, "The median client's rate from the server.", at_least=1e-30, at_most=1e30
    )
    lognormal_upload_bytes_per_second: float = setting(
        3e6, "The median client's rate to the server.", at_least=1e-30, at_most=1e30
    )

    def validate(self) -> None:
        if self.file is not None and not self.file.is_file():
            hint = did_you_mean(str(self.client_speeds), [LOGNORMAL])
            raise SettingError(
                "client_speeds",
                f"is {self.client_speeds!r}, which is neither {LOGNORMAL} nor a file.{hint}",
            )

    @property
    def has_clock(self) -> bool:
        return self.client_speeds is not None

    @property
    def file(self) -> Path | None:
        if self.client_speeds is None or self.client_speeds == LOGNORMAL:
            return None
        return Path(self.client_speeds).expanduser()

    def fingerprint(self) -> str | None:
        """Of a table's values, so that it may move or be saved in another form."""
        return self.client_speeds if self.file is None else read_speeds(self.file).fingerprint

    def of(self, clients: ClientData, seed: int) -> Callable[[int], Speed]:
        """Each client's speed, which stays the same for the whole run."""
        if self.file is None:
            return lambda client: self._drawn(rng.generator(seed, "speed", client))
        table = read_speeds(self.file)
        rows = table.rows_of(clients)

        def measured(client: int) -> Speed:
            if rows is None:
                row = int(rng.generator(seed, "speed", client).integers(len(table)))
            else:
                row = rows[client]
            return Speed(**{name: values.item(row) for name, values in table.columns.items()})

        return measured

    def _drawn(self, draws: np.random.Generator) -> Speed:
        compute, down, up = draws.lognormal(0, self.lognormal_sigma, 3).tolist()
        return Speed(
            self.lognormal_seconds_per_example * compute,
            self.lognormal_download_bytes_per_second * down,
            self.lognormal_upload_bytes_per_second * up,
        )
