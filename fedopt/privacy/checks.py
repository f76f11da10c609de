"""Refuses all that would let a client's data reach the model in a way that ε does not count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedopt import trees
from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.algorithms.base import Algorithm, Reply
from fedopt.errors import FlagError
from fedopt.population.corruption import Corruption
from fedopt.population.selection import Selection
from fedopt.privacy.base import Privacy


@dataclass(frozen=True)
class PrivacyChecks:
    """The checks of a run whose privacy is on. `names` are its components', by selecting flag."""

    privacy: Privacy
    names: Mapping[str, str]

    def _refusal(self, reason: str) -> FlagError:
        return FlagError(str(self.privacy.flag), f"is set, but {reason}")

    def _flag(self, name: str) -> str:
        return f"--{name}={self.names[name]}"

    def _unaccounted(self, sender: str, release: str) -> FlagError:
        return self._refusal(
            f"{sender} sends {release} without noise, which ε would not cover. Privacy needs "
            "clients that send an update alone, as in fedavg, fedprox and fedsgd."
        )

    def check_steps(
        self, algorithm: Algorithm, clipping: Clipping, selection: Selection, finetunes: bool
    ) -> None:
        """With --dp_unit=example. Whatever is made of the noised gradients is then free."""
        if clipping.clip_norm is None:
            problem = "needs --clip_norm, which bounds each example's gradient."
            raise FlagError(str(self.privacy.flag), problem)
        if not self.privacy.protects_examples:
            problem = f"is example, but {self._flag('dp_mechanism')} is for clients. Drop one."
            raise FlagError("dp_unit", problem)
        sender = self._flag("algorithm")
        releases = {
            "--finetune_epochs trains on the rows": finetunes,
            "--clip_quantile reads the gradients' norms": clipping.clip_quantile is not None,
            f"{sender} reads a client's labels": algorithm.uses_label_counts,
            f"{sender} reads a client's loss": algorithm.uses_client_loss,
            f"{sender} reads the rows in an extra exchange": bool(algorithm.preliminaries()),
            f"{self._flag('selection')} reads clients' losses": selection.uses_losses,
        }
        for release in filter(releases.get, releases):
            problem = f"is example, but {release} without noise, which ε would not cover. Drop one."
            raise FlagError("dp_unit", problem)

    def check_aggregation(
        self, algorithm: Algorithm, aggregator: Aggregator, clipping: Clipping, feeds_back: bool
    ) -> None:
        if not algorithm.uses_aggregator:
            raise self._refusal(f"{self._flag('algorithm')} sends no update to clip and noise.")
        if clipping.clip_norm is None:
            problem = "needs --clip_norm, which bounds what one client can change."
            raise FlagError(str(self.privacy.flag), problem)
        if objection := self.privacy.objection(clipping):
            raise FlagError("dp_mechanism", f"is {self.names['dp_mechanism']}, which {objection}")
        if not aggregator.is_mean:
            raise self._refusal(
                f"the noise and ε hold for a sum of updates, not for {self._flag('aggregator')}. "
                "Use mean."
            )
        if algorithm.also_sends:
            raise self._unaccounted(self._flag("algorithm"), algorithm.also_sends)
        if algorithm.gathers_replies:
            raise self._unaccounted(self._flag("algorithm"), "each update by itself")
        if algorithm.sub_models:
            raise self._unaccounted(self._flag("algorithm"), "each width's own mean")
        if feeds_back:
            raise self._refusal(
                "with --compression_error_feedback an update depends on a client's earlier turns, "
                "which ε would not cover. Drop one."
            )

    def check_population(
        self, objection: str | None, selection: Selection, corruption: Corruption | None
    ) -> None:
        """`objection` is the protocol's."""
        if objection:
            raise self._refusal(objection)
        if not (
            selection.is_uniform if self.privacy.follows_uniform_fast else selection.is_default
        ):
            raise self._refusal(
                f"ε holds for the mechanism's own sampler, not for {self._flag('selection')}. "
                "Drop one."
            )
        if corruption is not None and corruption.sees_honest_updates:
            raise self._refusal(
                f"with {self._flag('corruption')} an honest update shapes each attacker's too, so "
                "one client could move the sum by more than --clip_norm. Drop one."
            )

    def check_state(
        self,
        algorithm: Algorithm,
        *,
        statistics: Sequence[str],
        personal_weights: bool,
        memory: bool,
        optimizers: bool,
    ) -> None:
        """Once the model is built, and it is known which of these a client has."""
        if statistics:
            raise self._refusal(
                f"this model's buffer `{statistics[0]}` may hold batch statistics, which would "
                "leave a client without noise. Use GroupNorm for BatchNorm. If the buffer is a "
                "constant, name it in --freeze."
            )
        if self.privacy.per_example:
            return
        if personal_weights:
            raise self._unaccounted("a client", "updates that its personal weights have shaped")
        if optimizers:
            raise self._unaccounted("a client", "what its optimizer remembers of earlier rounds")
        if memory and algorithm.memory_shapes_update:
            raise self._unaccounted("this algorithm", "what clients remember of earlier rounds")
        if algorithm.preliminaries():
            raise self._unaccounted("this algorithm", "the replies of an extra exchange")

    def check_preprocessing(self, fits_to_data: bool) -> None:
        has_no_noise = self.privacy.dp_noise_multiplier == 0
        if fits_to_data and not self.privacy.dp_public_preprocessing and not has_no_noise:
            raise self._refusal(
                f"{self._flag('task')} takes scales, categories or a vocabulary from the training "
                "data without noise, which ε would not cover. If those are public, say so with "
                "--dp_public_preprocessing."
            )


def check_reply(reply: Reply) -> None:
    """For a plug-in that has not declared what else it sends."""
    if trees.leaves((reply.means, reply.sums)):
        raise FlagError(
            "algorithm",
            "sends `means` or `sums`, which get no noise, so ε would not cover them. "
            "Privacy needs clients that send an update alone.",
        )
