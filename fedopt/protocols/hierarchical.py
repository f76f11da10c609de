"""Edge servers between the clients and the cloud."""

from collections.abc import Mapping

from fedopt import Params, Tree, setting, xp
from fedopt.aggregators.base import size_in_bytes
from fedopt.errors import FlagError
from fedopt.protocols.base import Protocol, registry
from fedopt.protocols.cohorts import Cohorts
from fedopt.protocols.federation import Federation
from fedopt.rounds.messages import State
from fedopt.rounds.round_spec import pick
from fedopt.rounds.server import in_type_of


@registry.register("hierarchical")
class Hierarchical(Protocol):
    """HierFAVG (Liu et al., 2020): edge servers run their own rounds, and the cloud averages them.

    The clients are dealt to the edges in turn. Each edge round has a cohort of --clients_per_round,
    over all edges. In the cloud an edge weighs what its clients did in these rounds.
    """

    num_edges: int = setting(2, "The edge servers.", at_least=1, flag="num_edges", role="method")
    edge_rounds: int = setting(
        2,
        "Rounds at each edge for one step in the cloud.",
        at_least=1,
        at_most=100_000,
        flag="edge_rounds",
        role="method",
    )

    uses_clock = True
    steps_on_cohorts = True
    averages_only = True

    def run_round(self, fed: Federation, state: State) -> State:
        edges = [state._replace(aggregator=own) for own in fed.kept]
        weights, seconds = [0.0] * self.num_edges, [0.0] * self.num_edges
        for turn in range(self.edge_rounds):
            cohort = fed.select(state, (fed.round_num - 1) * self.edge_rounds + turn + 1)
            for edge in sorted({job.client % self.num_edges for job in cohort}):
                jobs = [job for job in cohort if job.client % self.num_edges == edge]
                replies = fed.train(fed.broadcast(edges[edge]), jobs)
                edges[edge] = fed.apply(edges[edge], replies)
                weights[edge] += fed.weight_of(replies)
                seconds[edge] += max(map(fed.duration, jobs)) if fed.has_clock else 0.0
        fed.kept = [edge.aggregator for edge in edges]
        fed.seconds += max(seconds)

        roles = fed.engine.setup.spec.roles
        shared = pick(state.weights, roles.params + roles.statistics)
        fed.log("cloud_bytes", 2 * self.num_edges * size_in_bytes(shared))
        if not any(weights):
            return state
        return fed.step_towards(state, _mean(shared, edges, weights))

    def init(self, fed: Federation, state: State) -> Tree:
        """Each edge has an aggregator of its own."""
        if self.num_edges > fed.population:
            problem = f"is {self.num_edges}, but there are only {fed.population} clients. Lower it."
            raise FlagError("num_edges", problem)
        return [state.aggregator] * self.num_edges

    def compared(self, cohort: int) -> int:
        return max(cohort // self.num_edges, 1)

    def planned_turns(self, cohorts: Cohorts, rounds: int) -> Mapping[int, int]:
        return cohorts.turns(rounds * self.edge_rounds)


def _mean(start: Params, edges: list[State], weights: list[float]) -> Params:
    """By their differences from the start, which keep more digits."""
    mean = {}
    for name, before in start.items():
        moves = (xp.astype(edge.weights[name] - before, xp.float32) for edge in edges)
        move = sum(w / sum(weights) * move for w, move in zip(weights, moves, strict=True))
        mean[name] = before + in_type_of(before, move)
    return mean
