"""A user's Dataset, loss, step, evaluation and optimizer mean what they mean in their script."""

import copy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedopt
from fedopt import InputError, algorithms
from fedopt.data import from_torch
from fedopt.interop import TorchModel
from tests.support import FIXTURES, assert_same_run, task_of, with_needs

torch = pytest.importorskip("torch")

from tests.pytorch import scripts  # noqa: E402

nn, F = torch.nn, torch.nn.functional
FILE = Path(scripts.__file__)


def run(**flags):
    usual = {"data": scripts.data, "model": scripts.build, "total_rounds": 3}
    usual |= {"client_learning_rate": 0.1, "client_batch_size": 32, "client_epochs_per_round": 3}
    return fedopt.run(**{k: v for k, v in (usual | flags).items() if v is not None})


def plain_loop(module, clients, step, make, rates, collate=torch.utils.data.default_collate, mu=0):
    """FedAvg with three full batches in each turn."""
    total = sum(map(len, clients.values()))
    for rate in rates:
        mean = dict.fromkeys(module.state_dict(), 0)
        for dataset in clients.values():
            own = copy.deepcopy(module).train()
            optimizer = make(own.parameters(), rate)
            for _ in range(3):
                optimizer.zero_grad()
                pairs = zip(own.parameters(), module.parameters(), strict=True)
                distance = mu and sum((w - start.detach()).square().sum() for w, start in pairs)
                batch = collate([dataset[i] for i in range(len(dataset))])
                (step(own, batch) + mu / 2 * distance).backward()
                optimizer.step()
            for name, value in own.state_dict().items():
                mean[name] += value * len(dataset) / total
        module.load_state_dict(mean)
    return module


def assert_has_weights(result, module):
    for name, value in module.named_parameters():
        np.testing.assert_allclose(result.params[name], value.detach(), atol=1e-5, err_msg=name)


def with_penalty(module, batch):
    outputs = module(batch[0])
    return F.cross_entropy(outputs, batch[1], label_smoothing=0.1) + outputs.square().mean() / 10


@pytest.mark.parametrize("mu", [0, 0.5])
def test_a_step_and_adamw_equal_the_plain_loop(mu):
    flags = {"algorithm": "fedprox", "fedprox_mu": mu} if mu else {}
    result = run(train_step=with_penalty, client_optimizer=scripts.adamw, **flags)
    parts = scripts.sites(), with_penalty, scripts.adamw, [0.1] * 3
    assert_has_weights(result, plain_loop(scripts.build(), *parts, mu=mu))


def test_the_central_baseline_is_the_script_itself():
    flags = {"algorithm": "central", "client_batch_size": 64, "client_epochs_per_round": None}
    run(client_optimizer=scripts.adamw, total_rounds=1, experiment_name="central", **flags)
    result = run(client_optimizer=scripts.adamw, experiment_name="central", **flags)
    pooled = {"all": torch.utils.data.ConcatDataset(scripts.sites().values())}
    parts = pooled, scripts.train_step, scripts.adamw, [0.1]
    assert_has_weights(result, plain_loop(scripts.build(), *parts))


def test_the_options_of_a_loss_are_part_of_the_runs_identity():
    def closing_over(criterion):
        return {"train_step": lambda module, batch: criterion(module(batch[0]), batch[1])}

    options = [{}, {"label_smoothing": 0.2}, {"weight": torch.tensor([1.0, 2, 3])}]
    losses = [nn.CrossEntropyLoss(**some) for some in options]
    direct = [run(loss=loss) for loss in losses]
    assert len({one.name for one in direct + [run(**closing_over(loss)) for loss in losses]}) == 6
    assert run(loss=nn.CrossEntropyLoss()).name == direct[0].name
    parts = scripts.sites(), closing_over(losses[2])["train_step"], scripts.sgd, [0.1] * 3
    assert_has_weights(direct[2], plain_loop(scripts.build(), *parts))


def test_a_schedule_sets_the_optimizers_rate():
    flags = {"client_lr_decay_steps": 1, "client_lr_decay_rate": 0.5}
    result = run(client_optimizer=scripts.adamw, client_lr_schedule="exp_decay", **flags)
    parts = scripts.sites(), scripts.train_step, scripts.adamw, [0.1, 0.05, 0.025]
    assert_has_weights(result, plain_loop(scripts.build(), *parts))


class Tagger(nn.Module):
    """Two outputs, a layer that is never used, and inputs of any length."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.idle = nn.EmbeddingBag(9, 4, padding_idx=0), nn.Linear(2, 2)
        self.kind, self.length = nn.Linear(4, 2), nn.Linear(4, 1)

    def forward(self, tokens):
        hidden = self.words(tokens)
        return {"kind": self.kind(hidden), "length": self.length(hidden)[:, 0]}


def texts(count):
    draws = np.random.default_rng(count)
    return [{"tokens": draws.integers(1, 9, draws.integers(1, 7))} for _ in range(count)]


def padded(items):
    tokens = [torch.tensor(item["tokens"]) for item in items]
    lengths = torch.tensor([len(some) for some in tokens])
    targets = {"kind": lengths % 2, "length": lengths.float()}
    return nn.utils.rnn.pad_sequence(tokens, batch_first=True), targets


def two_losses(outputs, targets):
    kind = F.cross_entropy(outputs["kind"], targets["kind"])
    return kind + F.mse_loss(outputs["length"], targets["length"]) / 10


def test_a_loss_of_several_outputs_on_ragged_items_equals_the_plain_loop():
    clients = {"a": texts(7), "b": texts(12)}
    data = from_torch(clients, texts(30), collate_fn=padded)
    result = run(data=data, model=Tagger, loss=two_losses, client_optimizer=scripts.adamw)

    def step(module, batch):
        return two_losses(module(batch[0]), batch[1])

    module = plain_loop(Tagger(), clients, step, scripts.adamw, [0.1] * 3, padded)
    assert_has_weights(result, module)
    batch = padded(texts(30))
    expected = step(module, batch).item()
    assert result.metrics["test/loss"].iloc[-1] == pytest.approx(expected, abs=1e-5)
    lengths = module(batch[0])["length"].detach()
    np.testing.assert_allclose(result.predict(texts(30))["prediction/length"], lengths, atol=1e-5)


class Graph:
    def __init__(self, items):
        self.x, self.y = (torch.stack(part) for part in zip(*items, strict=True))


def test_a_batch_may_be_any_object():
    def step(module, graph):
        return F.cross_entropy(module(graph.x), graph.y)

    data = from_torch(scripts.sites(), scripts.rows(9, 1), collate_fn=Graph)
    parts = scripts.sites(), scripts.train_step, scripts.sgd, [0.1] * 3
    assert_has_weights(run(data=data, train_step=step), plain_loop(scripts.build(), *parts))


def test_a_loss_picks_one_of_two_outputs_for_a_files_rows():
    folder = FIXTURES / "modules" / "other-outputs"
    flags = {
        "task": "classification",
        "classification_scaling": "none",
        "data_path": str(folder / "data.npz"),
        "model": f"{folder / 'pair.py'}:build",
        "total_rounds": 20,
        "client_learning_rate": 0.5,
    }
    with pytest.raises(InputError, match="--loss=FILE"):
        fedopt.run(**flags)
    result = fedopt.run(loss=lambda outputs, y: F.cross_entropy(outputs[-1], y), **flags)
    assert result.metrics["test/loss"].iloc[-1] == pytest.approx(0.6539, abs=6e-5)


def test_torch_model_takes_a_functional_loss_in_its_own_order():
    def records(dataset):
        return dict(zip("xy", (part.numpy() for part in dataset.tensors), strict=True))

    clients = {name: records(dataset) for name, dataset in scripts.sites().items()}
    task = task_of(clients, clients, TorchModel(scripts.build, F.cross_entropy))
    parts = scripts.sites(), scripts.train_step, scripts.sgd, [0.1] * 3
    result = run(task=task, data=None, model=None)
    assert_has_weights(result, plain_loop(scripts.build(), *parts))


PIECES = {
    "loss": scripts.loss,
    "train_step": scripts.train_step,
    "client_optimizer": scripts.sgd,
}
REFUSED = {
    "loss": set(),
    "train_step": {"fedlc", "feddf", "feddistill", "fedproto"},
    "client_optimizer": {"fednova", "fedsgd", "mime", "mimelite"},
}


def _narrowable(input_shape, width):
    units = round(8 * width)
    return torch.nn.Sequential(
        torch.nn.Linear(*input_shape, units), torch.nn.Tanh(), torch.nn.Linear(units, 3)
    )


@pytest.mark.parametrize("piece", PIECES)
@pytest.mark.parametrize("name", algorithms.registry.names())
def test_an_algorithm_gives_the_same_with_a_piece_as_with_our_own_or_refuses(name, piece):
    flags = with_needs({"algorithm": name, "total_rounds": 2, "client_batch_size": 8})
    if name == "heterofl":
        flags |= {"model": _narrowable, "heterofl_widths": "1,0.5", "heterofl_scaler": False}
    if name in ("fedsgd", "central"):
        flags["client_epochs_per_round"] = None
    if name == "fedsgd":
        flags["client_learning_rate"] = None
    if name in REFUSED[piece]:
        with pytest.raises(InputError, match=f"--{piece}"):
            run(**flags, **{piece: PIECES[piece]})
        return
    ours, theirs = run(**flags), run(**flags, **{piece: PIECES[piece]})
    for column in ("train/loss", "eval/loss", "test/loss"):
        np.testing.assert_allclose(theirs.metrics[column], ours.metrics[column], atol=1e-5)


def scores_of(result, module, dataset):
    module.load_state_dict({name: torch.tensor(w) for name, w in result.params.items()})
    return module(dataset.tensors[0]).softmax(1)[:, 1].detach()


def test_evaluate_sees_the_pooled_rows():
    test = {"a": scripts.rows(150, 1, 2), "b": scripts.rows(70, 2, 2)}
    data = from_torch(scripts.sites(2), test)
    result = run(data=data, model=lambda: scripts.build(2), evaluate=scripts.auc, total_rounds=1)
    scores = torch.cat([scores_of(result, scripts.build(2), part) for part in test.values()])
    expected = roc_auc_score(torch.cat([part.tensors[1] for part in test.values()]), scores)
    assert 0.5 < expected < 1
    assert result.metrics["test/auc"].iloc[-1] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("flags", [{}, {"algorithm": "ditto"}, {"finetune_epochs": 2}], ids=str)
def test_evaluate_gets_the_model_that_our_accuracy_is_of(flags):
    ours, theirs = run(**flags), run(evaluate=scripts.hits, **flags)
    for split in ("eval", "test"):
        found, expected = theirs.metrics[f"{split}/hit_rate"], ours.metrics[f"{split}/accuracy"]
        np.testing.assert_allclose(found, expected, atol=1e-6)
    if flags:
        found, expected = theirs.client_metrics["hit_rate"], ours.client_metrics["accuracy"]
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_evaluate_may_divide_by_the_length_of_the_dataset():
    def counts(module, loader):
        return {"seen": sum(len(y) for _, y in loader) / len(loader.dataset)}

    assert run(evaluate=counts, total_rounds=0).metrics["test/seen"].tolist() == [1]


def test_evaluate_gets_a_tasks_rows_as_the_module_takes_them():
    result = fedopt.run(
        model=lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10)),
        evaluate=scripts.hits,
        total_rounds=2,
    )
    last = result.metrics.iloc[-1]
    assert last["test/hit_rate"] == pytest.approx(last["test/accuracy"], abs=1e-6)


def test_an_algorithm_takes_a_gradient_on_other_inputs():
    class Halving(algorithms.FedAvg):
        def gradient(self, client, params, batch):
            return batch.on(x=batch.x / 2).gradient(params)

    def step(module, batch):
        return F.cross_entropy(module(batch[0] / 2), batch[1])

    module = plain_loop(scripts.build(), scripts.sites(), step, scripts.sgd, [0.1] * 3)
    assert_has_weights(run(algorithm=Halving()), module)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_step": lambda m, b: m(b[0]).sum(1)}, r"scalar tensor, not the shape \(3,\)"),
        ({"train_step": lambda m, b: None}, "scalar tensor, not NoneType"),
        ({"train_step": lambda m, b: m(b[0]).sum().item()}, "scalar tensor, not float"),
        ({"train_step": lambda m, b: m(b[0]).sum().detach()}, "gradient"),
        ({"train_step": lambda m, b: m(b[0]).sum().backward()}, "--train_step"),
        ({"train_step": scripts.train_step, "loss": scripts.loss}, "--loss.*--train_step"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "--loss must return"),
        ({"loss": lambda y, outputs: F.cross_entropy(outputs, y)}, r"\(outputs, targets\)"),
        ({"evaluate": lambda m, b: {"loss": 1}}, "'loss', a column that fedopt fills"),
        ({"evaluate": lambda m, b: {"num_examples": 1}}, "a column that fedopt fills"),
        ({"evaluate": lambda m, b: {"client_id": 1}}, "a column that fedopt fills"),
        ({"evaluate": lambda m, b: {"loss_max": 1, "loss_client_std": 1}}, "'loss_client_std', a"),
        ({"evaluate": lambda m, b: {"=1+1": 1}}, "begins with a letter"),
        ({"evaluate": lambda m, b: 0.5}, "dict of numbers, not float"),
        ({"evaluate": lambda m, b: {"dice": [1, 2]}}, "a list for 'dice'"),
        ({"client_optimizer": lambda p, lr: None}, "must return a torch.optim.Optimizer"),
        ({"client_optimizer": lambda p: None}, r"given \(parameters, lr\)"),
        ({"client_optimizer": torch.optim.LBFGS}, "from gradients alone"),
        ({"data": lambda: scripts.sites()}, "what fedopt.data.from_torch gives, not dict"),
        ({"data": f"{FILE}:dta"}, "Did you mean .?data"),
        ({"task": "digits"}, "--data"),
        ({"model": None}, "--model"),
        ({"backend": "tensorflow"}, "PyTorch"),
    ],
)
def test_a_bad_piece_gets_one_message_and_nothing_is_written(flags, message):
    with pytest.raises(InputError, match=message):
        run(**flags)
    assert not list(Path().iterdir())


def test_files_work_in_a_grid_and_with_report_export_and_predict(cli):
    shutil.copy(FILE, "script.py")
    Path("grid.toml").write_text(
        """
        [flags]
        data = "script.py:data"
        model = "script.py:build"
        train_step = "script.py:train_step"
        evaluate = "script.py:hits"
        keep_best = "max:eval/hit_rate"
        client_learning_rate = 0.1
        total_rounds = 3
        [grid]
        client_optimizer = ["script.py:adamw", "script.py:sgd"]
        """
    )
    assert cli("sweep", "grid.toml", "--workers=1").status == 0
    status, out, err = cli("report", "runs", "--metric=max:test/hit_rate")
    assert status == 0, err
    assert "adamw" in out and "sgd" in out
    folder = min(Path("runs/results").iterdir())
    result = fedopt.Result(folder)
    winner = pd.read_csv("report/summary.csv").iloc[0]
    status, out, _ = cli(*shlex.split(winner["command"])[1:], "--root_output_dir=again")
    assert status == 0 and "test hit_rate" in out
    (again,) = Path("again/results").iterdir()
    assert_same_run(fedopt.Result(again), fedopt.Result(Path("runs/results", winner["first_run"])))
    assert cli("export", folder, "--out=model.pt").status == 0
    module = scripts.build()
    module.load_state_dict(torch.load("model.pt", weights_only=True))
    assert_has_weights(result, module)
    x = scripts.rows(5, 0).tensors[0]
    np.save("x.npy", x.numpy())
    status, _, err = cli("predict", folder, "--data_path=x.npy", "--out=p.csv")
    assert status == 0, err
    np.testing.assert_allclose(
        pd.read_csv("p.csv").filter(like="prediction/"), module(x).detach(), atol=1e-5
    )


@pytest.mark.parametrize("piece", PIECES)
def test_a_piece_is_part_of_the_runs_identity_and_resumes(piece):
    shutil.copy(FILE, "script.py")
    flags = {piece: f"script.py:{PIECES[piece].__name__}", "experiment_name": "named"}
    run(total_rounds=1, **flags)
    assert_same_run(run(**flags), run(**flags, root_output_dir="straight"))
    edited = FILE.read_text().replace("entropy(", "entropy(1 * ").replace("SGD", "Adam")
    Path("script.py").write_text(edited)
    with pytest.raises(InputError, match=f"--{piece}: its code has changed"):
        run(**flags, total_rounds=4)
