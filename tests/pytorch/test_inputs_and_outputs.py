"""A module gets its inputs as they are stored, and its outputs mean what its author meant."""

import logging
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedopt
from fedopt import InputError
from fedopt.interop import TorchModel
from tests.support import assert_same_run, task_of

torch = pytest.importorskip("torch")
nn = torch.nn

MODULES = Path(__file__).parents[1] / "fixtures" / "modules"


def run(model, data="data.npz", **flags):
    folder, file = model.split("/")
    usual = {"classification_scaling": "none", "total_rounds": 20, "client_learning_rate": 0.5}
    return fedopt.run(
        task="classification",
        model=f"{MODULES / folder / file}:build",
        data_path=str(MODULES / folder / data),
        **usual | flags,
    )


def last(result, column="test/loss"):
    return result.metrics[column].iloc[-1]


CAPPED = {
    "total_rounds": 5,
    "client_learning_rate": 0.1,
    "client_epochs_per_round": 10,
    "client_batch_size": 12,
}


@pytest.mark.parametrize(
    ("model", "data", "flags", "loss"),
    [
        ("bands-first/net.py", "data.npz", {}, 0.4341),
        ("sequences/net.py", "data.npz", {}, 0.2156),
        ("sequences/strips.py", "strips.npz", {}, 0.0229),
        ("token-ids/net.py", "data.npz", {}, 0.4653),
        ("token-ids/net.py", "data.npz", {"classification_scaling": "auto"}, 0.4653),
        ("self-changing-weights/capped.py", "data.npz", CAPPED, 0.5503),
        ("embedding-max-norm/net.py", "data.npz", {}, 0.7790),
        ("sparse-embedding/net.py", "data.npz", {}, 0.4653),
        ("one-row/squeezed.py", "data.npz", {}, 1.0863),
        ("other-outputs/one_logit.py", "binary.npz", {}, 0.3233),
    ],
)
def test_a_run_and_its_predictions_have_the_plain_loops_loss(model, data, flags, loss):
    """The losses are those of FedAvg written out in PyTorch."""
    result = run(model, data, **flags)
    assert last(result) == pytest.approx(loss, abs=6e-5)
    stored = np.load(MODULES / model.split("/")[0] / data)
    chances = result.predict(stored["x_test"]).filter(like="probability").to_numpy()
    of_labels = chances[range(len(chances)), stored["y_test"]]
    assert -np.log(of_labels).mean() == pytest.approx(loss, abs=1e-4)


def test_a_head_that_is_no_layer_must_be_named():
    with pytest.raises(InputError, match=r"Name the head's weights.*classes"):
        run("head-not-a-layer/net.py", preset="fedper")
    with pytest.raises(InputError, match="weights in --personal_weights"):
        run("head-not-a-layer/net.py", algorithm="fedrep")
    run("head-not-a-layer/net.py", algorithm="fedrep", personal_weights=["classes"])
    named = run("head-not-a-layer/net.py", preset="fedper", personal_weights=["classes"])
    assert last(named) == pytest.approx(0.6124, abs=6e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("self-changing-weights/centre.py", "changes `centre`"),
        ("one-row/static_norm.py", "batch of one row"),
    ],
)
def test_a_module_that_cannot_run_is_refused_with_the_cause(model, message):
    with pytest.raises(InputError, match=message):
        run(model)


@pytest.mark.parametrize("file", ["start.pt", "start.safetensors"])
def test_a_run_starts_from_a_state_dict(file):
    weights = str(MODULES / "start-from-pt" / file)
    result = run("start-from-pt/net.py", initial_weights=weights, total_rounds=1)
    assert result.metrics["eval/loss"].iloc[0] == pytest.approx(0.5886, abs=6e-5)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: {"out.weight": Trap()}, "more than tensors"),
        (lambda: nn.Linear(6, 3), "more than tensors"),
        (lambda: {"model": nn.Linear(6, 3).state_dict()}, "save just 'model'"),
        (lambda: torch.zeros(3), "holds a Tensor"),
    ],
)
def test_a_file_with_more_than_weights_is_refused(content, message):
    torch.save(content(), "start.pt")
    with pytest.raises(InputError, match=message):
        run("start-from-pt/net.py", initial_weights="start.pt")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["start.pt", "start.safetensors", "start.npz", "start.weights"])
def test_a_file_of_weights_that_is_cut_short_is_refused(name):
    Path(name).write_bytes((MODULES / "start-from-pt" / "start.pt").read_bytes()[:300])
    with pytest.raises(InputError, match=f"names {name}"):
        run("start-from-pt/net.py", initial_weights=name)


def on_arrays(x, build, **flags):
    np.savez("data.npz", x=x, y=np.arange(len(x)) % 2)
    usual = {"partition": "iid", "num_clients": 2, "total_rounds": 1}
    return fedopt.run(task="classification", data_path="data.npz", model=build, **usual | flags)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "given"),
    [
        ((8, 12, 3), "uint8", "auto", "(batch, 3, 8, 12), float32"),
        ((3, 8, 12), "float64", "auto", "(batch, 3, 8, 12), float32"),
        ((8, 8), "float32", "auto", "(batch, 1, 8, 8), float32"),
        ((8, 12), "float32", "auto", "(batch, 8, 12), float32"),
        ((256,), "int32", "auto", "(batch, 256), int64"),
        ((2, 3, 8, 8), "float32", "auto", "(batch, 2, 3, 8, 8), float32"),
        ((8, 8, 3), "float32", "as_stored", "(batch, 8, 8, 3), float32"),
        ((4, 8, 6), "float32", "channels_last", "(batch, 6, 4, 8), float32"),
        ((256,), "uint8", "channels_last", "(batch, 1, 16, 16), float32"),
    ],
)
def test_the_layout_decides_what_the_module_gets(shape, dtype, layout, given, caplog):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1).float())

    x = np.random.default_rng(0).integers(99, size=(20, *shape)).astype(dtype)
    with caplog.at_level(logging.INFO, "fedopt"):
        on_arrays(x, lambda: Net(int(np.prod(shape)), 2), classification_layout=layout)
    assert f"--model gets: {given}" in caplog.text


def test_a_module_that_fails_on_its_inputs_is_told_the_flags():
    x = np.random.default_rng(0).integers(99, size=(20, 5))
    with pytest.raises(InputError, match=r"are int64.*classification_scaling"):
        on_arrays(x, lambda: nn.Linear(5, 2))
    on_arrays(x, lambda: nn.Linear(5, 2), classification_scaling="feature")


@pytest.mark.parametrize(("width", "ending"), [(2, lambda: nn.Softmax(1)), (1, nn.Sigmoid)])
def test_declared_probabilities_train_as_their_logits_do(width, ending):
    x = np.random.default_rng(0).normal(size=(40, 5))

    def build():
        return nn.Sequential(nn.Linear(5, width), ending())

    with pytest.raises(InputError, match="add --outputs=probabilities"):
        on_arrays(x, build)
    declared = on_arrays(x, build, outputs="probabilities", total_rounds=3)
    plain = on_arrays(x, lambda: nn.Sequential(nn.Linear(5, width)), total_rounds=3)
    assert last(declared) == pytest.approx(last(plain), abs=1e-6)


def test_a_loss_of_ones_own_on_a_sigmoid_is_cut_at_a_half():
    plugin = str(MODULES / "wrapped-bce" / "sites.py")
    result = fedopt.run(plugin=[plugin], task="sites", total_rounds=20, client_learning_rate=0.5)
    assert last(result, "test/accuracy") == pytest.approx(0.8958, abs=6e-5)


def scored(x, y, build, loss, metrics, outputs=None, **flags):
    """The final test of a module that stays as it is built."""
    clients = {
        name: {"x": x[part], "y": y[part]}
        for name, part in {"a": slice(0, len(y) // 3), "b": slice(len(y) // 3, None)}.items()
    }
    task = task_of(clients, clients, TorchModel(build, loss, metrics, outputs))
    return fedopt.run(task=task, **{"total_rounds": 1, "client_learning_rate": 1e-12} | flags)


class Same(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return x * self.scale


def brier(y, outputs):
    return (outputs - y).square()


DRAWS = np.random.default_rng(0)
CHANCES = DRAWS.random(200).astype(np.float32)
EVENTS = (DRAWS.random(200) < CHANCES).astype(np.float32)


def test_a_threshold_is_never_guessed():
    with pytest.raises(InputError, match="--outputs=probabilities"):
        scored(CHANCES, EVENTS, Same, brier, ["accuracy"])
    right = np.mean((CHANCES > 0.5) == EVENTS)
    by_argument = scored(CHANCES, EVENTS, Same, brier, ["accuracy"], "probabilities")
    assert last(by_argument, "test/accuracy") == pytest.approx(right)
    task = task_of(*[{"a": {"x": CHANCES, "y": EVENTS}}] * 2, TorchModel(Same, brier, ["accuracy"]))
    by_flag = fedopt.run(task=task, outputs="probabilities", total_rounds=1)
    assert by_flag.metrics["eval/accuracy"].iloc[0] == pytest.approx(right)


@pytest.mark.parametrize("loss", ["cross_entropy", nn.BCEWithLogitsLoss])
def test_a_sigmoid_before_a_loss_on_logits_is_refused(loss):
    def build():
        return nn.Sequential(Same(), nn.Sigmoid())

    with pytest.raises(InputError, match="ends in a sigmoid"):
        scored(CHANCES, EVENTS, build, loss, [])
    assert last(scored(CHANCES, EVENTS, build, loss, [], "logits")) > 0


def test_a_perfect_model_of_several_labels_is_right_everywhere():
    y = (np.random.default_rng(0).random((90, 4)) < 0.5).astype(np.float32)
    x = (2 * y - 1) * np.random.default_rng(1).uniform(1, 2, y.shape).astype(np.float32)
    assert last(scored(x, y, Same, nn.BCEWithLogitsLoss, ["accuracy"]), "test/accuracy") == 1
    with pytest.raises(InputError, match="binary_accuracy"):
        scored(x, y, Same, "cross_entropy", ["accuracy"])


def test_several_labels_that_the_first_rows_lack_are_not_missed():
    y = np.eye(4, dtype=np.float32)[np.arange(300) % 4]
    assert last(scored(y - 2, y, Same, nn.BCEWithLogitsLoss, ["accuracy"]), "test/accuracy") == 1
    y[-1] = 1
    with pytest.raises(InputError, match="binary_accuracy"):
        scored(y - 2, y, Same, nn.BCEWithLogitsLoss, ["accuracy"])


def auc(y, outputs):
    return roc_auc_score(y, outputs)


@pytest.mark.filterwarnings("ignore:Only one class")
def test_a_metric_of_one_number_is_of_the_whole_split():
    order = np.argsort(CHANCES)
    result = scored(CHANCES[order], EVENTS[order], Same, nn.BCELoss, [auc])
    right = roc_auc_score(EVENTS, CHANCES)
    assert result.metrics["eval/auc"].tolist() == pytest.approx([right, right])
    assert last(result, "test/auc") == pytest.approx(right)
    assert "train/auc" not in result.metrics

    flags = {"client_learning_rate": 1e-3, "experiment_name": "resumed"}
    scored(CHANCES, EVENTS, Same, brier, [auc], **flags)
    resumed = scored(CHANCES, EVENTS, Same, brier, [auc], total_rounds=2, **flags)
    whole = scored(CHANCES, EVENTS, Same, brier, [auc], total_rounds=2, client_learning_rate=1e-3)
    assert_same_run(resumed, whole)


@pytest.mark.parametrize(
    ("loss", "sides"),
    [("cross_entropy", (4, 5)), (nn.CrossEntropyLoss, (4, 5)), (nn.CrossEntropyLoss, (3, 3))],
)
def test_classes_on_axis_1_are_scored_as_pytorch_does(loss, sides):
    draws = np.random.default_rng(0)
    x, y = draws.normal(size=(12, 3, *sides)).astype("f"), draws.integers(3, size=(12, *sides))
    result = scored(x, y, Same, loss, ["accuracy"])
    assert last(result) == pytest.approx(nn.CrossEntropyLoss()(*map(torch.tensor, (x, y))).item())
    assert last(result, "test/accuracy") == pytest.approx(np.mean(x.argmax(1) == y))


def test_classes_that_could_be_on_either_axis_are_refused():
    with pytest.raises(InputError, match="could be on axis 1 or on the last"):
        scored(np.zeros((6, 3, 3), "f"), np.zeros((6, 3), int), Same, "cross_entropy", [])


def test_a_model_from_pretrained_trains_inside_a_torch_model():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20, intermediate_size=8, **sizes)
    kind = transformers.BertForSequenceClassification
    (original := kind(config).eval()).save_pretrained("bert")
    x = np.random.default_rng(0).integers(1, 20, size=(24, 6))
    y = x[:, 0] % 2
    result = scored(x, y, lambda: kind.from_pretrained("bert"), "cross_entropy", ["accuracy"])
    loss = original(torch.tensor(x), labels=torch.tensor(y)).loss.item()
    assert last(result) == pytest.approx(loss, abs=1e-5)


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


def batch_mean(y, outputs):
    return nn.functional.cross_entropy(outputs, y)


@pytest.mark.parametrize(("kind", "loss"), [(nn.Linear, batch_mean), (Centring, "cross_entropy")])
def test_padding_never_counts_though_the_first_client_has_one_row(kind, loss):
    draws = np.random.default_rng(0)
    clients = {
        f"client_{size}": {"x": draws.random((size, 4), "f"), "y": draws.integers(3, size=size)}
        for size in (1, 3, 7)
    }
    task = task_of(clients, clients, TorchModel(lambda: kind(4, 3), loss))
    flags = {"task": task, "total_rounds": 2, "client_batch_size": 5}
    with pytest.raises(InputError, match="stack_clients"):
        fedopt.run(stack_clients=True, **flags)
    assert_same_run(
        fedopt.run(**flags), fedopt.run(stack_clients=False, experiment_name="a", **flags)
    )
