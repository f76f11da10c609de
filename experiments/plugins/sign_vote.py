"""An algorithm and an aggregator of one's own: clients send signs, and the majority decides.

fedopt run --plugin=experiments/plugins/sign_vote.py --algorithm=signed --aggregator=vote \
    --vote_margin=0.2 --server_learning_rate=0.005
"""

from typing import Any

from fedopt import aggregators, algorithms, setting, xp


@algorithms.register("signed")
class Signed(algorithms.FedAvg):
    """FedAvg, but clients send only the sign of each number in their update."""

    def end(self, client: algorithms.Client, local: Any) -> algorithms.Reply:
        reply = super().end(client, local)
        return reply._replace(update={name: xp.sign(part) for name, part in reply.update.items()})


@aggregators.register("vote")
class Vote(aggregators.CohortAggregator):
    """Each coordinate's majority sign, or 0 where the vote is close."""

    margin: float = setting(0.0, "Share of the cohort by which a sign must lead.", at_least=0)

    def combine(self, updates: Any, weights: Any) -> Any:
        lead = xp.mean(xp.sign(updates), axis=0)
        return xp.where(xp.abs(lead) > self.margin, xp.sign(lead), 0.0)
