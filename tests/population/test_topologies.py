"""Gossip and edge servers, against NumPy and against FedAvg."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError
from fedopt.population import topology
from fedopt.protocols.cohorts import corrupted_clients
from fedopt.rounds.state_store import ClientStateStore
from tests.support import assert_same_run, toy_task

_DRAWS = np.random.default_rng(0)
SIZES = [3, 1, 4, 2, 5, 2]
CLIENTS = {
    name: (_DRAWS.normal(size=(n, 4)).astype(np.float32), _DRAWS.normal(size=n).astype(np.float32))
    for name, n in zip("abcdef", SIZES, strict=True)
}
RATE, ROUNDS = 0.1, 3
FLAGS = {"task": toy_task(CLIENTS), "client_batch_size": 2, "total_rounds": ROUNDS}
LINKS = "source,target\na,b\nb,c\nc,a\nd,c\nd,e\nf,e\ne,f\n"
ADJACENT = np.zeros((6, 6), bool)
ADJACENT[[0, 1, 2, 3, 3, 5], [1, 2, 0, 2, 4, 4]] = True
ADJACENT |= ADJACENT.T
GOSSIP = {"protocol": "gossip", "topology": "links.csv"}


@pytest.fixture(autouse=True)
def links(scratch_folder):
    Path("links.csv").write_text(LINKS)


def run(**flags):
    return fedopt.run(**FLAGS | flags)


def trained(w, client):
    x, y = list(CLIENTS.values())[client]
    for rows in (slice(i, i + 2) for i in range(0, len(y), 2)):
        w = w - RATE * 2 * (x[rows] @ w - y[rows]) @ x[rows] / len(y[rows])
    return w


def losses(models):
    return [np.mean((x @ w - y) ** 2) for w, (x, y) in zip(models, CLIENTS.values(), strict=True)]


def metropolis(adjacent):
    degrees = adjacent.sum(1)
    weights = adjacent / (1 + np.maximum.outer(degrees, degrees))
    return weights + np.diag(1 - weights.sum(1))


def matrix_of(graph):
    matrix = np.zeros((len(graph.degrees),) * 2)
    for node, row in enumerate(matrix):
        row[[node, *graph.neighbours(node)]] = graph.metropolis_weights(node)
    return matrix


def gossip(mix=None, transmit=lambda change: change, forge=lambda updates: updates):
    weights, models, shown = metropolis(ADJACENT), np.zeros((6, 4)), np.zeros((6, 4))
    for _ in range(ROUNDS):
        own = models - forge(np.array([w - trained(w, i) for i, w in enumerate(models)]))
        shown = shown + [transmit(change) for change in own - shown]
        for i in range(6):
            heard = np.array([own[i], *shown[ADJACENT[i]]])
            shares = np.array([weights[i, i], *weights[i, ADJACENT[i]]])
            models[i] = mix(heard, shares) if mix else shares @ heard
    return models


def _clipped(heard, shares):
    ways = heard - heard[0]
    lengths = np.linalg.norm(ways, axis=1, keepdims=True)
    return heard[0] + shares @ (ways * 0.1 / np.maximum(lengths, 0.1))


def _largest_two(change):
    return np.where(abs(change) >= np.sort(abs(change))[2], change, 0)


BAD = corrupted_clients(6, 0.2, 1)
ATTACK = {"corrupted_fraction": 0.2, "corruption_scale": 2}
CASES = {
    "mean": ({}, {}),
    "clipped": ({"clip_norm": 0.1}, {"mix": _clipped}),
    "compressed": (
        {"compression": "top_k", "compression_fraction": 0.5},
        {"transmit": _largest_two},
    ),
    "median under attack": (
        {"aggregator": "median", **ATTACK},
        {
            "mix": lambda heard, _: np.median(heard, 0),
            "forge": lambda u: np.where(BAD[:, None], -2 * u, u),
        },
    ),
    "attackers who watch": (
        {"corruption": "ipm", "corrupted_fraction": 0.2, "ipm_epsilon": 2},
        {"forge": lambda u: np.where(BAD[:, None], -2 * u[~BAD].mean(0), u)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gossip_equals_its_rule_and_resumes_exactly(name, backend):
    flags, rule = CASES[name]
    flags = flags | GOSSIP | {"backend": backend}
    result, models = run(**flags), gossip(**rule)
    honest = ~BAD if "corrupted_fraction" in flags else np.ones(6, bool)
    mean, last = models[honest].mean(0), result.metrics.iloc[-1]
    assert_allclose(result.params["w"], mean, atol=1e-6)
    assert_allclose(result.client_metrics["loss"], losses(models), rtol=1e-4)
    for column, scored in (("test/loss", models), ("test/loss_global", [mean] * 6)):
        expected = np.average(losses(scored), weights=SIZES * honest)
        assert last[column] == pytest.approx(expected, rel=1e-5)
    distance = np.square(models[honest] - mean).sum(1).mean()
    assert last["train/consensus_distance"] == pytest.approx(distance, rel=1e-4)
    assert last["train/bytes_up"] == last["train/bytes_down"] == 12 * 16
    with np.load(result.export("d.npz", client="d")) as own:
        assert_allclose(own["w"], models[3], atol=1e-6)

    run(**flags, total_rounds=2, experiment_name="resumed", max_client_state_mb=0)
    assert_same_run(run(**flags, experiment_name="resumed"), result)


@pytest.mark.parametrize(
    ("shape", "rho"), [("ring", 0.94925), ("torus", 0.6), ("exponential", 0.5), ("complete", 0)]
)
def test_a_graph_of_16_mixes_at_its_known_rate(shape, rho):
    matrix = matrix_of(topology.shaped(shape, 16, None, 0))
    assert np.linalg.norm(matrix - 1 / 16, 2) == pytest.approx(rho, abs=1e-5)


@pytest.mark.parametrize("shape", topology.SHAPES)
def test_every_graph_is_connected_and_its_weights_keep_the_mean(shape):
    for nodes in (4, 6, 9, 30) if shape == "torus" else (1, 2, 3, 4, 9, 30):
        matrix = matrix_of(topology.shaped(shape, nodes, None, nodes))
        assert_allclose(matrix, metropolis((matrix > 0) & ~np.eye(nodes, dtype=bool)))
        assert_allclose([matrix.sum(0), matrix.sum(1)], 1)
        assert np.linalg.norm(matrix - 1 / nodes, 2) < 1 - 1e-6


def test_a_random_graph_has_its_mean_degree():
    assert topology.shaped("random", 2000, 12, 0).degrees.mean() == pytest.approx(12, rel=0.03)


@pytest.mark.parametrize(
    "flags", [{}, {"algorithm": "fedprox", "client_sgd_momentum": 0.9}], ids=str
)
def test_gossip_on_the_complete_graph_is_fedavg(flags, backend):
    flags = flags | {"backend": backend, "client_weighting": "uniform"}
    result = run(protocol="gossip", topology="complete", **flags)
    assert_allclose(result.params["w"], run(**flags).params["w"], atol=1e-7)
    assert result.metrics["train/consensus_distance"].max() < 1e-13


def test_a_client_that_drops_out_neither_sends_nor_receives():
    result = run(**GOSSIP, dropout_probability=0.4, total_rounds=1, log_clients=True)
    (log,) = Path(result.folder).glob("client_rounds.csv")
    online = np.array([f",{name}," in log.read_text() for name in CLIENTS])
    assert 1 < online.sum() < 6
    adjacent = ADJACENT & online & online[:, None]
    own = [trained(np.zeros(4), i) * online[i] for i in range(6)]
    assert_allclose(result.client_metrics["loss"], losses(metropolis(adjacent) @ own), rtol=1e-5)
    assert result.metrics["train/bytes_up"][1] == adjacent.sum() * 16


def test_a_round_of_gossip_lasts_as_long_as_its_busiest_client():
    Path("speeds.csv").write_text("seconds_per_example,upload_bytes_per_second\n0.5,8\n")
    result = run(**GOSSIP, client_speeds="speeds.csv", total_rounds=1)
    assert result.metrics["clock/seconds"][1] == max(0.5 * np.array(SIZES) + ADJACENT.sum(1) * 2)


def test_the_nodes_stay_within_their_memory(monkeypatch):
    held, store = [], ClientStateStore._store

    def noting(self, record):
        entries = [*self._kept.values(), *self._staged.values()]
        held.append(sum(len(entry) for entry in entries if isinstance(entry, bytes)))
        return store(self, record)

    monkeypatch.setattr(ClientStateStore, "_store", noting)
    wide = toy_task({str(i): (np.ones((1, 8000)) / 100, [1]) for i in range(40)})
    run(task=wide, protocol="gossip", max_client_state_mb=1, total_rounds=2)
    assert 2**19 < max(held) <= 2**20


def test_a_graph_is_known_by_its_links_and_not_by_its_file():
    first = run(**GOSSIP, total_rounds=2, experiment_name="x")
    Path("moved.csv").write_text(
        "\ufeffTarget;Source\r\nb;a\r\nb;c\r\nc;a\r\nd;c\r\nd;e\r\nf;e\r\n"
    )
    resumed = fedopt.run(resume=first, topology="moved.csv", total_rounds=ROUNDS)
    assert_same_run(resumed, run(**GOSSIP))
    Path("moved.csv").write_text(LINKS + "a,f\n")
    for other in ("moved.csv", "ring"):
        with pytest.raises(InputError, match="--topology: fingerprint"):
            run(protocol="gossip", topology=other, experiment_name="x")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (LINKS.replace("d,c\n", ""), {}, "is not connected: no path leads from 'a' to 'd'"),
        (LINKS + "a,g\n", {}, "names 'g', which is no training client"),
        (LINKS + "a,\n", {}, "names '', which is no training client"),
        (LINKS.replace("source,target\n", ""), {}, "source"),
        ("source,target,weight\na,b,3\n", {}, "Metropolis weights"),
        (LINKS, {"topology": "rnig"}, "Did you mean ring"),
        (LINKS, {"aggregator": "krum"}, "only 2 models to compare"),
        (LINKS, {"server_optimizer": "adam"}, "gossip has no server"),
        (LINKS, {"clients_per_round": 2}, "trains every client"),
        (LINKS, {"algorithm": "scaffold"}, "server rule of its own"),
        (LINKS, {"algorithm": "fedsgd"}, "trains none"),
        (LINKS, {"topology_degree": 3}, "is not random"),
        (LINKS, {"dp_noise_multiplier": 1, "clip_norm": 1}, "not for --protocol=gossip"),
        (LINKS, {"protocol": "hierarchical"}, "--topology is set, but"),
    ],
)
def test_a_graph_that_will_not_do_gets_one_message_before_anything_is_written(text, flags, message):
    Path("links.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run(**GOSSIP | flags)
    assert not Path("runs").exists()


def hierarchy(edges, edge_rounds, momentum):
    w, velocity, sizes = np.zeros(4), 0, np.array(SIZES)
    for _ in range(ROUNDS):
        models = []
        for members in (range(edge, 6, edges) for edge in range(edges)):
            v = w
            for _ in range(edge_rounds):
                v = np.average([trained(v, i) for i in members], 0, sizes[members])
            models.append(v)
        mean = np.average(models, 0, [sizes[edge::edges].sum() for edge in range(edges)])
        velocity = momentum * velocity + mean - w
        w = w + velocity
    return w


def test_a_hierarchy_equals_its_rule_and_resumes_exactly(backend):
    flags = {"protocol": "hierarchical", "num_edges": 4, "edge_rounds": 3, "backend": backend}
    result = run(**flags, server_sgd_momentum=0.5)
    assert_allclose(result.params["w"], hierarchy(4, 3, 0.5), atol=1e-6)
    last = result.metrics.iloc[-1]
    assert (last["train/bytes_up"], last["train/cloud_bytes"]) == (3 * 6 * 16, 2 * 4 * 16)

    flags |= {
        "clip_norm": 0.1,
        "clip_quantile": 0.5,
        "clients_per_round": 3,
        "client_speeds": "lognormal",
    }
    run(**flags, total_rounds=2, experiment_name="resumed")
    assert_same_run(run(**flags, experiment_name="resumed"), run(**flags))


@pytest.mark.parametrize("edges", [1, 2, 5])
@pytest.mark.parametrize(
    "flags", [{}, {"clients_per_round": 3, "server_sgd_momentum": 0.9}], ids=str
)
def test_one_edge_round_is_fedavg(edges, flags):
    result = run(protocol="hierarchical", num_edges=edges, edge_rounds=1, **flags)
    assert_allclose(result.params["w"], run(**flags).params["w"], atol=1e-6)


def test_one_edge_is_several_rounds_of_fedavg():
    result = run(protocol="hierarchical", num_edges=1, edge_rounds=2, clients_per_round=3)
    fedavg = run(total_rounds=2 * ROUNDS, clients_per_round=3)
    assert_allclose(result.params["w"], fedavg.params["w"], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"num_edges": 7}, "only 6 clients"), ({"aggregator": "krum"}, "5 clients a round, not 3")],
)
def test_edges_that_are_too_small_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        run(protocol="hierarchical", **flags)
    assert not Path("runs").exists()
