"""Each algorithm in NumPy and double precision, from its paper's equations, on least squares."""

import numpy as np

from fedopt.population.selection import uniform_cohort

BATCH, COHORT, ROUNDS, RATE = 2, 3, 6, 0.05


def population(sizes, seed=0):
    """Clients whose inputs differ in scale, and whose best weights differ too."""
    draws, clients = np.random.default_rng(seed), {}
    for number, size in enumerate(sizes):
        x = draws.normal(0, draws.uniform(0.5, 1.2), (size, 3)).astype(np.float32)
        clients[f"{number:02}"] = x, (x @ draws.normal(0, 2, 3)).astype(np.float32)
    return clients


CLIENTS = population([1, 4, 7, 3, 10])
DATA = [(x.astype(float), y.astype(float)) for x, y in CLIENTS.values()]
FLAGS = {"client_batch_size": BATCH, "clients_per_round": COHORT, "total_rounds": ROUNDS}


def gradient(w, x, y):
    return 2 * x.T @ (x @ w - y) / len(y)


def batches(client):
    x, y = DATA[client]
    return [(x[i : i + BATCH], y[i : i + BATCH]) for i in range(0, len(y), BATCH)]


def cohorts():
    return [uniform_cohort(len(DATA), COHORT, 1, number) for number in range(1, ROUNDS + 1)]


def by_examples(cohort, values):
    return np.average(values, axis=0, weights=[len(DATA[client][1]) for client in cohort])


def sgd(rate):
    return lambda w, g: w - rate * g


class FedAdam:
    """Reddi et al., algorithm 2, with v starting at 0."""

    def __init__(self, rate, tau):
        self.rate, self.tau, self.m, self.v = rate, tau, 0, 0

    def __call__(self, w, g):
        self.m = 0.9 * self.m + 0.1 * g
        self.v = 0.999 * self.v + 0.001 * g**2
        return w - self.rate * self.m / (np.sqrt(self.v) + self.tau)


def fedsgd(server):
    w = np.zeros(3)
    for cohort in cohorts():
        w = server(w, by_examples(cohort, [gradient(w, *DATA[i]) for i in cohort]))
    return w


def fedprox(server, mu):
    w = np.zeros(3)
    for cohort in cohorts():
        ends = []
        for i in cohort:
            local = w
            for batch in batches(i):
                local = local - RATE * (gradient(local, *batch) + mu * (local - w))
            ends.append(local)
        w = server(w, w - by_examples(cohort, ends))
    return w


def scaffold(server):
    """Karimireddy et al. (2020), algorithm 1, option II."""
    x, c, inputs = np.zeros(3), np.zeros(3), np.zeros((len(DATA), 3))
    for cohort in cohorts():
        moves, changes = [], []
        for i in cohort:
            y = x
            for batch in batches(i):
                y = y - RATE * (gradient(y, *batch) - inputs[i] + c)
            renewed = inputs[i] - c + (x - y) / (len(batches(i)) * RATE)
            moves.append(y - x)
            changes.append(renewed - inputs[i])
            inputs[i] = renewed
        x = server(x, -np.mean(moves, 0))
        c = c + len(cohort) / len(DATA) * np.mean(changes, 0)
    return x


def fednova(server, rho):
    """Wang et al. (2020), with the closed form of ‖a‖₁ under momentum ρ."""
    x = np.zeros(3)
    for cohort in cohorts():
        directions, norms = [], []
        for i in cohort:
            y, u, tau = x, 0, len(batches(i))
            for batch in batches(i):
                u = rho * u + gradient(y, *batch)
                y = y - RATE * u
            norms.append((tau - rho * (1 - rho**tau) / (1 - rho)) / (1 - rho))
            directions.append((x - y) / (RATE * norms[-1]))
        x = server(x, by_examples(cohort, norms) * RATE * by_examples(cohort, directions))
    return x


def momentum(g, m):
    """A base optimizer's direction U(g, s) and its next state V(g, s)."""
    return g + 0.9 * m, g + 0.9 * m


def rmsprop(g, v):
    v = 0.999 * v + 0.001 * g**2
    return g / (np.sqrt(v) + 1), v


def mime(base, *, lite, server_rate=1.0):
    """Karimireddy et al. (2021), algorithm 1."""
    x, state = np.zeros(3), np.zeros(3)
    for cohort in cohorts():
        c, ends = by_examples(cohort, [gradient(x, *DATA[i]) for i in cohort]), []
        for i in cohort:
            y = x
            for batch in batches(i):
                g = gradient(y, *batch) if lite else gradient(y, *batch) - gradient(x, *batch) + c
                y = y - RATE * base(g, state)[0]
            ends.append(y)
        x, state = x + server_rate * (by_examples(cohort, ends) - x), base(c, state)[1]
    return x
