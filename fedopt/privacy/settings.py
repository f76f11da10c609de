from dataclasses import dataclass

from fedopt.errors import SettingError
from fedopt.settings import Settings, setting

_LEAST_NOISE = 1e-100


@dataclass(frozen=True)
class Privacy(Settings):
    dp_noise_multiplier: float | None = setting(
        None, "The noise on the sum of updates, in units of --clip_norm.", at_least=0, at_most=1e6
    )
    dp_target_epsilon: float | None = setting(
        None, "Use the least noise that keeps ε this low over all rounds.", above=0, at_most=1e6
    )
    dp_delta: float = setting(1e-5, "The δ at which ε is stated.", above=0, below=1)

    def validate(self) -> None:
        if self.dp_noise_multiplier and self.dp_noise_multiplier < _LEAST_NOISE:
            raise SettingError(
                "dp_noise_multiplier",
                f"is {self.dp_noise_multiplier:g}, too little to account for. Give 0, or at least "
                f"{_LEAST_NOISE:g}.",
            )
        if self.dp_noise_multiplier is not None and self.dp_target_epsilon is not None:
            raise SettingError(
                "dp_target_epsilon", "finds the noise, but --dp_noise_multiplier sets it. Drop one."
            )

    @property
    def flag(self) -> str | None:
        """The flag that turns privacy on, or None if it is off."""
        names = ("dp_noise_multiplier", "dp_target_epsilon")
        return next((name for name in names if getattr(self, name) is not None), None)
