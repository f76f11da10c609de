"""A Cox model on made-up patients of four hospitals, scored by the pooled C-index.

usage: python examples/survival.py [ROUNDS]
"""

import sys
from collections.abc import Iterable

import torch
from torch import Tensor, nn

import fedopt

EFFECTS = torch.tensor([1.0, -0.8, 0.5, 0, 0, 0])


def patients(count: int, seed: int) -> list[dict[str, Tensor]]:
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(count, len(EFFECTS), generator=generator)
    death, leaving = torch.empty(2, count).exponential_(generator=generator)
    death = death / (features @ EFFECTS).exp()
    rows = zip(features, torch.minimum(death, 2 * leaving), death < 2 * leaving, strict=True)
    return [{"features": x, "time": time, "died": died} for x, time, died in rows]


def data() -> fedopt.data.TorchData:
    train = {f"hospital_{size}": patients(size, seed=size) for size in (40, 70, 120, 200)}
    return fedopt.data.from_torch(train, test=patients(300, 1), validation=patients(150, 2))


def build() -> nn.Module:
    return nn.Linear(len(EFFECTS), 1, bias=False)


def train_step(module: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """Cox's partial likelihood, among the batch's patients."""
    order = batch["time"].argsort(descending=True)
    risk, died = module(batch["features"])[order, 0], batch["died"][order]
    return ((risk.logcumsumexp(0) - risk) * died).sum() / died.sum().clamp(min=1)


def evaluate(module: nn.Module, batches: Iterable) -> dict[str, Tensor]:
    parts = [(module(b["features"])[:, 0], b["time"], b["died"]) for b in batches]
    risk, time, died = map(torch.cat, zip(*parts, strict=True))
    died_first = died[:, None] & (time[:, None] < time)
    is_ordered = ((risk[:, None] - risk).sign() + 1) / 2
    return {"c_index": is_ordered[died_first].mean()}


if __name__ == "__main__":
    result = fedopt.run(
        data=data,
        model=build,
        train_step=train_step,
        evaluate=evaluate,
        client_batch_size=32,
        keep_best="eval/c_index",
        early_stopping_rounds=5,
        total_rounds=int(sys.argv[1]) if sys.argv[1:] else 50,
    )
    print(f"Test C-index: {result.metrics['test/c_index'].iloc[-1]:.3f}")
