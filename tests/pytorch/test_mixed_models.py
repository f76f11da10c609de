"""Clients of several architectures or widths, against plain PyTorch loops."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fedopt
from fedopt import InputError
from fedopt.models import MLP
from fedopt.models.cnn import CNN, DropoutCNN
from tests.support import assert_same_run, task_of

torch = pytest.importorskip("torch")
from tests.pytorch import architectures as nets  # noqa: E402

cross_entropy = torch.nn.functional.cross_entropy
RATE, ROUNDS, BATCH = 0.1, 3, 3


def _clients(seed, side=4):
    draws = np.random.default_rng(seed)
    return {
        name: {"x": draws.normal(size=(n, side, side, 1)).astype(np.float32), "y": np.arange(n) % 3}
        for name, n in zip("abcd", (6, 5, 3, 8), strict=True)
    }


TRAIN, TEST = _clients(0), _clients(1)
FLAGS = {
    "task": task_of(TRAIN, TEST, MLP((16, 8, 3))),
    "client_batch_size": BATCH,
    "total_rounds": ROUNDS,
}
TWO = [nets.shallow, nets.convolutional]


def run(**flags):
    return fedopt.run(**FLAGS | flags)


def tensors(records):
    return torch.tensor(records["x"]).movedim(3, 1), torch.tensor(records["y"])


def batches(client):
    return list(zip(*(part.split(BATCH) for part in tensors(TRAIN[client])), strict=True))


def loaded(module, arrays):
    module.load_state_dict({name: torch.tensor(values) for name, values in arrays.items()})
    return module


def exported(result, client, build):
    with np.load(result.export(f"{client}.npz", client=client, overwrite=True)) as arrays:
        return loaded(build(), arrays)


def step(module, loss, longest=math.inf):
    module.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(module.parameters(), longest)
    torch.optim.SGD([p for p in module.parameters() if p.requires_grad], RATE).step()


def assert_same_module(first, second, tolerance=1e-5):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=tolerance, rtol=0)


def plain_loop(modules, algorithm):
    shared = {}
    for _ in range(ROUNDS):
        sent = []
        for client, module in modules.items():
            seen = []
            for x, y in batches(client):
                features = module.train()[:-1](x)
                logits, extra = module[-1](features), 0
                if shared and algorithm != "local":
                    theirs = torch.stack([shared[c] for c in y.tolist()])
                    is_proto = algorithm == "fedproto"
                    extra = (
                        (features - theirs).square().mean()
                        if is_proto
                        else cross_entropy(logits, theirs)
                    )
                seen.append((features if algorithm == "fedproto" else logits.softmax(1)).detach())
                step(module, cross_entropy(logits, y) + extra)
            sent.append([torch.cat(seen)[TRAIN[client]["y"] == c].mean(0) for c in range(3)])
        shared = {c: torch.stack([means[c] for means in sent]).mean(0) for c in range(3)}


@pytest.mark.parametrize("algorithm", ["local", "fedproto", "feddistill"])
def test_two_architectures_equal_the_plain_loop_and_resume_exactly(algorithm):
    flags = {"algorithm": algorithm, "client_model": TWO}
    builds = dict(zip(TRAIN, TWO * 2, strict=True))
    start = run(**flags, total_rounds=0, experiment_name="resumed")
    modules = {client: exported(start, client, build) for client, build in builds.items()}
    plain_loop(modules, algorithm)

    result, losses = run(**flags), []
    for client, module in modules.items():
        assert_same_module(exported(result, client, builds[client]), module)
        x, y = tensors(TEST[client])
        losses.append(cross_entropy(module.eval()(x), y).item())
    assert_allclose(result.client_metrics["loss"], losses, rtol=1e-5)
    assert result.metrics["eval/loss"].iloc[-1] == pytest.approx(
        np.average(losses, weights=(6, 5, 3, 8))
    )
    rows = {"x": TEST["c"]["x"], "client_id": np.array(list("bab"))}
    expected = [
        modules[c](x[None]).softmax(1)[0].detach()
        for c, x in zip("bab", tensors(TEST["c"])[0], strict=True)
    ]
    assert_allclose(
        result.predict(rows).filter(like="probability"), torch.stack(expected), atol=1e-5
    )

    run(**flags, total_rounds=1, experiment_name="resumed", max_client_state_mb=0)
    assert_same_run(run(**flags, experiment_name="resumed"), result)


def test_architectures_from_files_are_swept_resumed_and_exported(cli):
    names = ["nets.py:small", "nets.py:large"]
    Path("nets.py").write_text(
        "from torch import nn\n"
        "def small(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
        "def large(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.Linear(9, 10))\n"
    )
    flags = ["--algorithm=feddistill", *(f"--client_model={name}" for name in names)]
    assert cli("run", *flags, "--total_rounds=1", "--experiment_name=x").status == 0
    assert cli("run", "--resume=runs/results/x", "--total_rounds=2").status == 0
    grid = {"flags": {"algorithm": "feddistill", "client_model": names, "total_rounds": 2}}
    swept = fedopt.sweep.run(grid | {"seeds": [1]}, workers=1)
    result = fedopt.Result("runs/results/x")
    assert swept["test/loss"].tolist() == [result.metrics["test/loss"].iloc[-1]]
    second = result.client_metrics["client_id"].astype(str).sort_values().iloc[1]
    with np.load(result.export("second.npz", client=second)) as arrays:
        assert arrays["2.weight"].shape == (10, 9) and len(arrays) == 4

    Path("nets.py").write_text(Path("nets.py").read_text().replace("9", "8"))
    assert (
        "--client_model: its code has changed"
        in cli("run", "--resume=runs/results/x", "--total_rounds=3").err
    )


HETEROFL = {"algorithm": "heterofl", "heterofl_widths": "1,0.5,0.25"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            {"algorithm": "fedproto", "client_model": [nets.shallow, nets.wider]},
            "one length.*has 5 and.*has 7",
        ),
        ({"client_model": TWO}, "needs one model for all clients"),
        ({"algorithm": "local", "client_model": TWO * 3}, "only 4 clients"),
        ({"algorithm": "local", "client_model": TWO, "model": nets.wider}, "and so is --model"),
        (
            {"algorithm": "local", "client_model": [nets.wider, nets.normed]},
            "client_model has <normed",
        ),
        (HETEROFL | {"model": nets.shallow}, "must take the argument `width`"),
        (HETEROFL | {"model": nets.normed}, "with the other units left out"),
        (HETEROFL | {"model": nets.deeper_when_wide}, "same layers at every width"),
        (HETEROFL | {"task": task_of(TRAIN, TEST, MLP((16, 3)))}, "just as large"),
        (HETEROFL | {"heterofl_widths": "1;2"}, "must be numbers"),
        (HETEROFL | {"aggregator": "median"}, "--aggregator=median needs one lasting model"),
        (HETEROFL | {"protocol": "gossip"}, "server rule of its own"),
    ],
)
def test_models_that_do_not_fit_get_one_message_before_anything_is_written(flags, message):
    with pytest.raises(InputError, match=message):
        run(**flags)
    assert not Path("runs").exists()


def _places(width, shift):
    """Of `narrowable`'s weights, written out by hand."""
    channels, units = ((torch.arange(int(np.ceil(k * width))) - shift) % k for k in (4, 6))
    flat = (channels[:, None] * 4 + torch.arange(4)).flatten()
    places = dict.fromkeys(("0.weight", "0.bias", "1.weight", "1.bias"), (channels,))
    places |= {"4.weight": (units[:, None], flat), "4.bias": (units,)}
    return places | {"6.weight": (slice(None), units), "6.bias": (slice(None),)}


def heterofl(whole, widths, rolls):
    for number in range(ROUNDS):
        params = {name: p.detach() for name, p in whole.named_parameters()}
        sums, counts = ({n: torch.zeros_like(p) for n, p in params.items()} for _ in range(2))
        for client, width in zip(TRAIN, widths * 2, strict=False):
            module, places = nets.narrowable(width), _places(width, number * rolls)
            module.load_state_dict(
                {name: params[name][at] for name, at in places.items()}, strict=False
            )
            share = width if rolls else width / max(widths)
            for layer in (module[0], module[4]):
                layer.register_forward_hook(lambda _, __, outputs, r=share: outputs / r)
            for x, y in batches(client):
                step(module, cross_entropy(module(x), y), longest=1)
            for name, param in module.named_parameters():
                sums[name][places[name]] += param.detach()
                counts[name][places[name]] += 1
        for name, param in params.items():
            param.copy_(torch.where(counts[name] > 0, sums[name] / counts[name], param))
    measuring = copy.deepcopy(whole).train()
    measuring[1].reset_running_stats()
    measuring[1].momentum = None
    for x, _ in (batch for client in TRAIN for batch in batches(client)):
        measuring(x)
    whole[1].running_mean, whole[1].running_var = (
        measuring[1].running_mean,
        measuring[1].running_var,
    )
    return whole


@pytest.mark.parametrize(
    ("widths", "rolls"), [([1, 0.5, 0.25], False), ([0.5, 0.25], False), ([0.5, 0.25], True)]
)
def test_sub_models_equal_the_plain_loop_and_resume_exactly(widths, rolls):
    flags = HETEROFL | {"heterofl_widths": ",".join(map(str, widths)), "heterofl_rolling": rolls}
    flags["model"] = nets.narrowable
    server = 1 if rolls else max(widths)
    start = loaded(
        nets.narrowable(server), run(**flags, total_rounds=0, experiment_name="resumed").params
    )
    result, expected = run(**flags), heterofl(start, widths, rolls).eval()
    assert_same_module(loaded(nets.narrowable(server), result.params), expected, 3e-5)
    predicted = result.predict(TEST["a"]["x"]).filter(like="probability")
    assert_allclose(predicted, expected(tensors(TEST["a"])[0]).softmax(1).detach(), atol=1e-5)
    run(**flags, total_rounds=2, experiment_name="resumed")
    assert_same_run(run(**flags, experiment_name="resumed"), result)


def test_the_full_width_alone_is_unweighted_fedavg(backend):
    flags = {"server_optimizer": "adam", "server_learning_rate": 0.01, "backend": backend}
    result = run(algorithm="heterofl", heterofl_widths="1", client_clip_threshold=0, **flags)
    for name, values in run(client_weighting="uniform", **flags).params.items():
        assert_allclose(result.params[name], values, atol=1e-5)


@pytest.mark.parametrize(
    "model", [MLP((64, 32, 32, 3)), CNN((8, 8, 1), 3), DropoutCNN((8, 8, 1), 3)], ids=str
)
def test_a_built_in_model_changes_only_in_the_units_that_were_held(model, backend):
    flags = {
        "task": task_of(_clients(0, 8), _clients(1, 8), model),
        "backend": backend,
        "client_learning_rate": 0.001,
    }
    flags |= {"algorithm": "heterofl", "heterofl_widths": "0.25", "heterofl_rolling": True}
    params = [run(**flags, total_rounds=n, experiment_name="x").params for n in (0, 1, 2)]
    for shift in (0, 1):
        before, after = (weights["output/kernel"] for weights in params[shift : shift + 2])
        held = (np.arange(len(before) // 4) - shift) % len(before)
        assert set() < {*np.flatnonzero((before != after).any(1))} <= {*held}


def test_the_defaults_train_a_deep_model_without_norms():
    task = fedopt.tasks.get("digits")

    class Deep(type(task)):
        def model(self, data):
            return MLP((64, 128, 128, 128, 10))

    result = fedopt.run(
        task=Deep(), algorithm="heterofl", backend="torch", total_rounds=60, rounds_per_eval=60
    )
    assert result.status == "done" and result.metrics["test/accuracy"].iloc[-1] > 0.6


def test_rolling_trains_every_unit_of_a_residual_network():
    flags = HETEROFL | {"heterofl_widths": "0.25", "heterofl_rolling": True, "model": nets.Residual}
    start, end = (run(**flags, total_rounds=rounds).params for rounds in (0, 7))
    assert all((start[name] != end[name]).all() for name in ("first.weight", "head.weight"))


def test_a_narrow_client_sends_and_computes_less():
    Path("speeds.csv").write_text("seconds_per_example,download_bytes_per_second\n1,100\n")
    flags = {"client_speeds": "speeds.csv", "selection": "round_robin", "clients_per_round": 1}
    rows = run(**HETEROFL, **flags, total_rounds=4).metrics.iloc[1:]
    weights = {units: 17 * units + 3 * units + 3 for units in (8, 4, 2)}
    by_client = [(weights[units], n) for units, n in zip((8, 4, 2, 8), (6, 5, 3, 8), strict=True)]
    expected = {n: (4 * size, 4 * size / 100 + n * size / weights[8]) for size, n in by_client}
    seconds = np.diff(rows["clock/seconds"], prepend=0)
    assert_allclose(
        np.c_[rows["train/bytes_up"], seconds], [expected[n] for n in rows["train/num_examples"]]
    )
