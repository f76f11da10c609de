from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import SettingError, setting
from fedopt.algorithms import FedAvg, SubModels, register


@register("heterofl")
class HeteroFL(FedAvg):
    """HeteroFL (Diao et al., 2021): each client trains a narrower part of the server's model.

    A weight is averaged over the clients that held it, and the server's model is the widest in use.
    With rolling it is FedRolex (Alam et al., 2022), which trains all units of the full model.
    """

    widths: str = setting(
        "1,0.5,0.25,0.125,0.0625",
        "Shares of each hidden layer's units, dealt to the clients in turn.",
        role="method",
    )
    rolling: bool = setting(False, "Move the kept units on in each round.", role="method")
    scaler: bool = setting(
        True, "In training, divide hidden layers' outputs by the width.", role="method"
    )

    # The authors clip too. Without that, the scaler makes narrow clients diverge at usual rates.
    flag_defaults: ClassVar[Mapping[str, Any]] = {
        "client_weighting": "uniform",
        "client_clip_threshold": 1.0,
    }

    @property
    def sub_models(self) -> SubModels:
        return SubModels(tuple(map(float, self.widths.split(","))), self.rolling, self.scaler)

    def validate(self) -> None:
        try:
            widths = self.sub_models.widths
        except ValueError:
            widths = ()
        if not widths or not all(0 < width <= 1 for width in widths):
            problem = f"must be numbers above 0 and at most 1, as in 1,0.5, not {self.widths!r}."
            raise SettingError("widths", problem)
