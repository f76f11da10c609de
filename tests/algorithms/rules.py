"""Methods in NumPy and double precision, each written from its published rule.

The model is a vector that holds a small ReLU network. Gradients are central differences, so that
nothing here shares a derivative with the code under test.
"""

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from fedopt import rng
from fedopt.models import MLP

MODEL = MLP((3, 4, 3))
BATCH, ROUNDS, RATE = 2, 3, 0.1
_SHAPES = {
    "dense_1/kernel": (3, 4),
    "dense_1/bias": (4,),
    "output/kernel": (4, 3),
    "output/bias": (3,),
}
HEAD = np.arange(31) >= 16


def _records(labels, seed):
    y = np.array(labels, np.int32)
    return {
        "x": (np.eye(3)[y] + np.random.default_rng(seed).normal(0, 0.7, (len(y), 3))).astype(
            np.float32
        ),
        "y": y,
    }


TRAIN = {"a": _records([0, 1, 0, 0, 2], 0), "b": _records([1, 2, 1], 1)}
TEST = {"a": _records([0, 0, 1], 2), "b": _records([2, 1, 1, 1], 3)}
DATA = [(records["x"].astype(float), records["y"]) for records in TRAIN.values()]
SHARES = np.array([5, 3]) / 8


def as_vector(params):
    return np.concatenate([params[name].ravel() for name in _SHAPES]).astype(float)


def start(*number):
    return as_vector(MODEL.init(rng.generator(1, "weights", *number)))


def features(w, x):
    return np.maximum(x @ w[:12].reshape(3, 4) + w[12:16], 0)


def logits_of(w, x):
    return features(w, x) @ w[16:28].reshape(4, 3) + w[28:]


def loss(w, x, y, offsets=0):
    logits = logits_of(w, x) - offsets
    return np.mean(logsumexp(logits, 1) - logits[np.arange(len(y)), y])


def slope(function, w):
    return np.array([(function(w + h) - function(w - h)) / 2e-7 for h in 1e-7 * np.eye(len(w))])


def gradient(w, x, y):
    return slope(lambda v: loss(v, x, y), w)


def batches(client, epochs=1):
    x, y = DATA[client]
    return [(x[i : i + BATCH], y[i : i + BATCH]) for i in range(0, len(y), BATCH)] * epochs


def train(w, client, direction=gradient, epochs=1, rate=RATE):
    for x, y in batches(client, epochs):
        w = w - rate * direction(w, x, y)
    return w


def _averaging(direction_of):
    w = start()
    for _ in range(ROUNDS):
        w = SHARES @ [train(w, i, direction_of(i)) for i in (0, 1)]
    return w, [w, w]


def fedsam(rho=0.2):
    def direction(v, x, y):
        g = gradient(v, x, y)
        return gradient(v + rho * g / np.linalg.norm(g), x, y)

    return _averaging(lambda _: direction)


def fedlc(tau=0.5):
    def direction_of(client):
        offsets = tau * np.maximum(np.bincount(DATA[client][1], minlength=3), 1e-8) ** -0.25
        return lambda v, x, y: slope(lambda u: loss(u, x, y, offsets), v)

    return _averaging(direction_of)


def feddyn(alpha=0.3):
    w, h, d = start(), 0, [0, 0]
    for _ in range(ROUNDS):
        models = [
            train(w, i, lambda v, x, y, w=w, i=i: gradient(v, x, y) + alpha * (v - w + d[i]))
            for i in (0, 1)
        ]
        d[:] = [d[i] + models[i] - w for i in (0, 1)]
        h = h + sum(model - w for model in models) / 2
        scored = np.mean(models, 0)
        w = scored + h
    return scored, [scored, scored]


def fedexp(epsilon=1e-4):
    w = start()
    for _ in range(ROUNDS):
        moves = np.array([train(w, i) - w for i in (0, 1)])
        mean = moves.mean(0)
        step = max(1, (moves**2).sum(1).mean() / (2 * (mean @ mean + epsilon)))
        before, w = w, w + step * mean
    return (before + w) / 2, [(before + w) / 2] * 2


def moon(mu=2, temperature=0.5):
    def cosine(a, b):
        a, b = (z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-8) for z in (a, b))
        return (a * b).sum(1)

    def direction(w, previous):
        def total(v, x, y):
            z = features(v, x)
            lead = cosine(z, features(previous, x)) - cosine(z, features(w, x))
            return loss(v, x, y) + mu * np.log1p(np.exp(lead / temperature)).mean()

        return gradient if previous is None else lambda v, x, y: slope(lambda u: total(u, x, y), v)

    w, models = start(), [None, None]
    for _ in range(ROUNDS):
        models = [train(w, i, direction(w, models[i])) for i in (0, 1)]
        w = SHARES @ models
    return w, [w, w]


def qffl(q=2):
    w = start()
    for _ in range(ROUNDS):
        f = [loss(w, *DATA[i]) + 1e-10 for i in (0, 1)]
        u = [(w - train(w, i)) / RATE for i in (0, 1)]
        h = [q * f[i] ** (q - 1) * u[i] @ u[i] + f[i] ** q / RATE for i in (0, 1)]
        w = w - sum(f[i] ** q * u[i] for i in (0, 1)) / sum(h)
    return w, [w, w]


def ditto(strength=0.5):
    w = start()
    own = [w, w]
    for _ in range(ROUNDS):
        own = [
            train(own[i], i, lambda u, x, y, w=w: gradient(u, x, y) + strength * (u - w))
            for i in (0, 1)
        ]
        w = np.mean([train(w, i) for i in (0, 1)], 0)
    return w, own


def pfedme(strength=3, steps=3, inner_rate=0.05):
    w = start()
    for _ in range(ROUNDS):
        models = []
        for i in (0, 1):
            u = v = w
            for x, y in batches(i):
                for _ in range(steps):
                    u = u - inner_rate * (gradient(u, x, y) + strength * (u - v))
                v = v - RATE * strength * (v - u)
            models.append(v)
        w = np.mean(models, 0)
    own = [w, w]
    for _ in range(steps):
        own = [
            u - inner_rate * (gradient(u, *DATA[i]) + strength * (u - w)) for i, u in enumerate(own)
        ]
    return w, own


def _with_own_heads(update):
    w = start()
    own = [w, w]
    for _ in range(ROUNDS):
        own = [update(np.where(HEAD, own[i], w), i) for i in (0, 1)]
        w = np.where(HEAD, w, SHARES @ own)
    return w, [np.where(HEAD, model, w) for model in own]


def fedper():
    return _with_own_heads(train)


def fedrep(head_epochs=2):
    def update(v, i):
        v = train(v, i, lambda u, x, y: HEAD * gradient(u, x, y), head_epochs)
        return train(v, i, lambda u, x, y: ~HEAD * gradient(u, x, y))

    return _with_own_heads(update)


def finetuned(epochs=2, rate=RATE):
    w, _ = _averaging(lambda _: gradient)
    return w, [train(w, i, epochs=epochs, rate=rate) for i in (0, 1)]


def local():
    own = [start(), start()]
    for _ in range(ROUNDS):
        own = [train(own[i], i) for i in (0, 1)]
    return start(), own


def central(momentum=0.5):
    x, y = (np.concatenate(part) for part in zip(*DATA, strict=True))
    w, velocity = start(), 0
    for number in range(1, ROUNDS + 1):
        for rows in rng.generator(1, "shuffle", number, 0).permutation(8).reshape(-1, BATCH):
            velocity = momentum * velocity - RATE * gradient(w, x[rows], y[rows])
            w = w + velocity
    return w, [w, w]


def ifca(clusters=3):
    models = [start(), *map(start, range(1, clusters))]

    def picks():
        return [np.argmin([loss(model, *DATA[i]) for model in models]) for i in (0, 1)]

    for _ in range(ROUNDS):
        picked = picks()
        trained = [train(models[picked[i]], i) for i in (0, 1)]
        for k in set(picked):
            models[k] = np.mean([trained[i] for i in (0, 1) if picked[i] == k], 0)
    return models[0], [models[k] for k in picks()]


def apfl(alpha=0.3, adaptive=True):
    w = start()
    own, alphas = [w, w], [alpha, alpha]
    for _ in range(ROUNDS):
        models = []
        for i in (0, 1):
            v = w
            for x, y in batches(i):
                u, a = own[i], alphas[i]
                g = gradient(a * u + (1 - a) * v, x, y)
                own[i] = u - RATE * a * g
                alphas[i] = np.clip(a - adaptive * RATE * (u - v) @ g, 0, 1)
                v = v - RATE * gradient(v, x, y)
            models.append(v)
        w = np.mean(models, 0)
    return w, [a * u + (1 - a) * w for a, u in zip(alphas, own, strict=True)]


def perfedavg(alpha=0.3):
    def trained(v, client):
        own = batches(client)
        for first, second in zip(own[::2], [*own[1::2], own[-1]], strict=False):
            v = v - RATE * gradient(v - alpha * gradient(v, *first), *second)
        return v

    w = start()
    for _ in range(ROUNDS):
        w = np.mean([trained(w, i) for i in (0, 1)], 0)
    return w, [w - alpha * gradient(w, *DATA[i]) for i in (0, 1)]


def fedbabu():
    w, _ = _averaging(lambda _: lambda v, x, y: ~HEAD * gradient(v, x, y))
    return w, [train(w, i, epochs=5) for i in (0, 1)]


def _sharing_class_means(vectors_of, term, epochs):
    own, shared = [start(), start()], {}
    for _ in range(ROUNDS):
        sent = []
        for i in (0, 1):
            seen = []
            for x, y in batches(i, epochs):

                def total(v, x=x, y=y, shared=shared):
                    terms = [term(v, x[r], shared[c]) for r, c in enumerate(y) if c in shared]
                    return loss(v, x, y) + sum(terms) / len(y)

                seen += zip(y, vectors_of(own[i], x), strict=True)
                own[i] = own[i] - RATE * slope(total, own[i])
            last = seen[-len(DATA[i][1]) :]
            sent.append({c: np.mean([h for k, h in last if k == c], 0) for c, _ in last})
        shared = {c: np.mean([means[c] for means in sent if c in means], 0) for c in range(3)}
    return start(), own


def fedproto(strength=2, epochs=2):
    def term(v, x, prototype):
        return strength * np.mean((features(v, x) - prototype) ** 2)

    return _sharing_class_means(features, term, epochs)


def feddistill(strength=2):
    def term(v, x, teacher):
        return -strength * teacher @ log_softmax(logits_of(v, x))

    return _sharing_class_means(lambda v, x: softmax(logits_of(v, x), 1), term, 1)


BY_NAME = {
    "apfl": (apfl, {"apfl_alpha": 0.3, "apfl_adaptive": True}),
    "perfedavg": (perfedavg, {"perfedavg_alpha": 0.3}),
    "fedproto": (fedproto, {"fedproto_lambda": 2, "client_epochs_per_round": 2}),
    "feddistill": (feddistill, {"feddistill_lambda": 2}),
    "feddyn": (feddyn, {"feddyn_alpha": 0.3}),
    "fedexp": (fedexp, {"fedexp_epsilon": 1e-4}),
    "fedsam": (fedsam, {"fedsam_rho": 0.2}),
    "moon": (moon, {"moon_mu": 2}),
    "fedlc": (fedlc, {"fedlc_tau": 0.5}),
    "qffl": (qffl, {"qffl_q": 2}),
    "ditto": (ditto, {"ditto_lambda": 0.5}),
    "pfedme": (pfedme, {"pfedme_lambda": 3, "pfedme_steps": 3}),
    "fedrep": (fedrep, {"fedrep_head_epochs": 2}),
    "ifca": (ifca, {"ifca_clusters": 3}),
    "local": (local, {}),
    "central": (central, {"client_sgd_momentum": 0.5}),
}
