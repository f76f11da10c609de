from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from fedopt import InputError, setting
from fedopt.algorithms import Exchange, FedAvg, register
from fedopt.algorithms.local import PersonalTraining


@dataclass(frozen=True)
class _HeadTraining(PersonalTraining):
    epochs: int

    def own_epochs(self) -> int:
        return self.epochs


@register("fedrep")
class FedRep(FedAvg):
    """FedRep (Collins et al., 2021): a client trains its own last layer, and then the shared body.

    Each is held still while the other trains.
    """

    head_epochs: int = setting(10, "Passes that train the head.", at_least=1, at_most=100_000)

    trains_personal_weights: ClassVar[bool] = False

    def personal_names(self, names: Collection[str], head: Collection[str]) -> Collection[str]:
        if not head:
            raise InputError(
                "--algorithm is fedrep, but the model's last layer is frozen, or other weights "
                "act after it or beside it. Name the head's weights in --personal_weights."
            )
        return head

    def preliminaries(self) -> tuple[Exchange, ...]:
        return (_HeadTraining(self.head_epochs),)
