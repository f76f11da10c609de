"""Decentralized training: without a server, clients mix their models with their neighbours'."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.algorithms.base import Traffic
from fedopt.data import fingerprint
from fedopt.errors import SettingError, did_you_mean
from fedopt.population import topology
from fedopt.population.topology import Graph
from fedopt.protocols.base import Protocol, registry
from fedopt.protocols.cohorts import Cohorts
from fedopt.protocols.federation import Federation
from fedopt.protocols.nodes import Nodes
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import State
from fedopt.settings import setting

_OF_THE_SERVER = ("server_optimizer", "server_transforms", "server_lr_schedule")
_OF_THE_COHORT = ("clients_per_round", "client_datasets_random_seed", "selection")


@registry.register("gossip")
class Gossip(Protocol):
    """Every client trains its own model, and then mixes it with its neighbours' (Sun et al., 2021).

    The weights are Metropolis's: 1 / (1 + the larger of the two degrees) for each link. A client
    that drops out is offline for the round, and the others mix without it.
    """

    topology: str = setting(
        "ring",
        "The links: ring, torus, exponential, random, complete, or a table of source and target.",
        flag="topology",
        role="method",
    )
    degree: int | None = setting(
        None,
        "The mean number of neighbours in a random graph; by default 2 ln(clients).",
        at_least=1,
        flag="topology_degree",
        role="method",
    )

    uses_clock = True
    steps_on_cohorts = True
    averages_only = True
    is_serverless = True

    def run_round(self, fed: Federation, state: State) -> State:
        nodes, jobs = Nodes(fed, state), fed.jobs(range(fed.population))
        for job, trained in fed.train_each(jobs, nodes.state_of):
            nodes.publish(job.client, trained.weights)

        graph = fed.kept.among(self._online(fed, jobs))
        for client in range(fed.population):
            nodes.mix(client, graph.neighbours(client), graph.metropolis_weights(client))

        self._count(fed, graph, jobs, nodes.message_bytes())
        mean, distance = nodes.consensus()
        fed.log("consensus_distance", distance)
        return state._replace(weights={**state.weights, **mean})

    def _online(self, fed: Federation, jobs: list[Job]) -> np.ndarray:
        """A client without rows does not train, but it passes models on."""
        is_online = fed.engine.setup.loader.clients.sizes() == 0
        is_online[[job.client for job in jobs]] = True
        return is_online

    def _count(self, fed: Federation, graph: Graph, jobs: list[Job], message: int) -> None:
        fed.tally.between_peers = len(graph.links) * message
        if fed.has_clock:
            each_way = (message * graph.degrees).tolist()
            traffic = (Traffic(each_way[job.client], 0, each_way[job.client]) for job in jobs)
            fed.seconds += max(map(fed.duration, jobs, traffic), default=0.0)

    def init(self, fed: Federation, state: State) -> Graph:
        loader = fed.engine.setup.loader
        if self._file is None:
            graph = topology.shaped(self.topology, fed.population, self.degree, loader.seed)
        else:
            graph = topology.from_file(self._file, loader.clients.ids)
        Nodes(fed, state).check(graph.degrees.min().item() + 1, graph.degrees.max().item() + 1)
        return graph

    def saved(self, fed: Federation) -> Iterator[tuple[str, np.ndarray]]:
        """The graph follows from the flags, and the models are in the clients' state."""
        return iter(())

    def restored(self, fed: Federation, read: Callable[[str], np.ndarray]) -> Graph:
        return fed.kept

    @property
    def _file(self) -> Path | None:
        return None if self.topology in topology.SHAPES else Path(self.topology).expanduser()

    def validate(self) -> None:
        if self._file is not None and not self._file.is_file():
            hint, shapes = did_you_mean(self.topology, topology.SHAPES), ", ".join(topology.SHAPES)
            problem = f"is {self.topology!r}, which is neither a file nor one of {shapes}.{hint}"
            raise SettingError("topology", problem)

    def fingerprint(self) -> str | None:
        if self._file is None:
            return self.topology
        return fingerprint.of_value(topology.named_links(self._file))

    def compared(self, cohort: int) -> None:
        """That depends on the graph."""

    def planned_turns(self, cohorts: Cohorts, rounds: int) -> Mapping[int, int]:
        return dict.fromkeys(range(cohorts.population), rounds)

    @classmethod
    def fixed_flags(cls) -> Mapping[str, Any]:
        return {"client_weighting": "uniform"}

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        reasons = dict.fromkeys(_OF_THE_SERVER, "has no server")
        reasons |= dict.fromkeys(_OF_THE_COHORT, "trains every client in every round")
        reasons["client_weighting"] = "mixes by the graph's weights"
        reasons["compression_error_feedback"] = "sends later what compression has lost anyway"
        ignored = {name: f"--protocol=gossip {why}. Drop it." for name, why in reasons.items()}
        if flags.get("topology") != "random":
            ignored["topology_degree"] = "--topology is not random. Set that, or drop it."
        return ignored
