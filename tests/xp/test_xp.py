"""Each framework's functions against NumPy, and the built-in models on both."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import fedopt
from fedopt import rng, trees, xp
from fedopt.engines import runtime
from fedopt.models.autoencoder import Autoencoder
from fedopt.models.cnn import CNN, DropoutCNN
from fedopt.models.language import CharacterLSTM
from fedopt.models.mlp import MLP
from fedopt.models.regression import Regressor
from fedopt.models.resnet import ResNet
from fedopt.models.tagger import Tagger
from fedopt.models.word_lstm import WordLSTM
from tests.support import assert_agree, needs, with_needs

DRAWS = np.random.default_rng(0)
A, B = DRAWS.uniform(0.1, 2, (2, 3, 4)).astype(np.float32)
TIES = np.float32([[1, 3, 3, 0], [2, 2, 2, 2]])
PLACES = np.int32([[2, 0], [1, 1], [3, 2]])
SAME_NAME = {
    **dict.fromkeys(
        [
            "abs",
            "sign",
            "square",
            "sqrt",
            "exp",
            "expm1",
            "log",
            "tanh",
            "floor",
            "round",
            "isfinite",
        ],
        (A,),
    ),
    **dict.fromkeys(["zeros_like", "ones_like", "diagonal"], (A[:, :3],)),
    **dict.fromkeys(["add", "subtract", "maximum", "minimum", "equal", "not_equal"], (A, B)),
    **dict.fromkeys(["sum", "mean", "std", "min", "max", "argmax", "argsort"], (TIES, 1)),
    **dict.fromkeys(["all", "any"], (TIES > 1, 0)),
    "clip": (A, 0.5, 1.5),
    "where": (A > 1, A, 0.0),
    "reshape": (A, [2, -1]),
    "squeeze": (A[None], 0),
    "stack": ([A, B], 1),
    "tile": (A, [2, 1]),
    "matmul": (A, B.T),
    "tensordot": (A, B, [[0], [0]]),
}
OTHERS = {
    "rsqrt": ((A,), A**-0.5),
    "descend": ((A, B, np.array(0.5, np.float32)), A - 0.5 * B),
    "divide_no_nan": ((TIES, TIES), TIES > 0),
    "cumulative_sum": ((A, 1), A.cumsum(1)),
    "top_k": ((TIES, 2), [[[3, 3], [2, 2]], [[1, 2], [0, 1]]]),
    "permute_dims": ((A, [1, 0]), A.T),
    "concat": (([A, B], 1), np.hstack([A, B])),
    "unstack": ((A, 1), A.T),
    "split": ((A, [2, 2], 1), np.hsplit(A, 2)),
    "take": ((A.T, PLACES), A.T[PLACES]),
    "take_along_axis": ((A, PLACES), np.take_along_axis(A, PLACES, 1)),
    "scatter": ((A[0, :2], PLACES[0], 4), [A[0, 1], 0, A[0, 0], 0]),
    "one_hot": ((PLACES, 4), np.eye(4)[PLACES]),
    "arange": ((3,), [0, 1, 2]),
    "full": (([2], 0.1, xp.float64), [0.1, 0.1]),
}
LAYERS = {
    "softplus": ((A,), np.log1p(np.exp(A))),
    "log_softmax": ((A,), scipy.special.log_softmax(A, -1)),
    "multi_hot": ((np.int32([[0, 2], [3, 1]]), 3), [[1, 0, 1], [0, 1, 0]]),
}


def tensors(arguments):
    return trees.map_leaves(lambda a: xp.asarray(a) if isinstance(a, np.ndarray) else a, arguments)


@pytest.mark.parametrize("name", [*SAME_NAME, *OTHERS, *LAYERS])
def test_a_function_equals_numpy(name, each_xp):
    if name in SAME_NAME:
        arguments, expected = SAME_NAME[name], getattr(np, name)(*SAME_NAME[name])
    else:
        arguments, expected = (OTHERS | LAYERS)[name]
    found = getattr(xp.nn if name in LAYERS else xp, name)(*tensors(arguments))
    assert_allclose(trees.map_leaves(xp.to_numpy, found), expected, rtol=2e-6)


@needs("tensorflow")
@pytest.mark.parametrize("name", ["add", "subtract", "maximum", "minimum", "equal", "where"])
def test_a_number_may_come_first_in_a_graph(name):
    import tensorflow as tf

    given, doubles = ([A > 1] if name == "where" else []) + [1], A.astype(np.float64)
    with xp.using("tensorflow"):
        found = tf.function(lambda x: getattr(xp, name)(*given, x), autograph=False)(doubles)
    assert_array_equal(found, getattr(np, name)(*given, doubles))


def test_draws_follow_their_key_and_their_law(each_xp):
    key = xp.random.as_key(rng.key(1, "test"))
    first, again, other = (
        xp.to_numpy(xp.random.normal([20_000], xp.random.fold_in(key, i))) for i in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.03
    assert scipy.stats.kstest(first, "norm").pvalue > 0.001
    assert (
        scipy.stats.kstest(xp.to_numpy(xp.random.uniform([20_000], key)), "uniform").pvalue > 0.001
    )


def test_a_large_sum_in_half_precision_is_finite(each_xp):
    large = xp.astype(xp.full([1000], 1000.0), "float16")
    assert trees.is_finite(large) and not trees.is_finite(large * large)


def test_trees_pair_lists_with_tuples_and_refuse_other_shapes():
    assert trees.map_leaves(max, {"a": [1, 5]}, {"a": (3, 2)}) == {"a": [3, 5]}
    with pytest.raises(ValueError, match=r"a dict of \['a'\] stands against a dict of \['b'\]"):
        trees.map_leaves(max, {"a": 1}, {"b": 1})


def _floats(*shape):
    return DRAWS.random(shape, np.float32)


_LABELS, _TOKENS = np.int32([0, 2, 1]), np.int32([[8, 3, 5, 1], [2, 0, 4, 0], [7, 0, 0, 0]])
MODELS = [
    (MLP((5, 4, 3)), _floats(3, 5), _LABELS),
    (Regressor((5, 4, 1), 2.0), _floats(3, 5), _floats(3)),
    (Autoencoder((5, 4, 2)), _floats(3, 5), _floats(3, 5)),
    (Tagger(9, 7), _floats(3, 9).round(), _floats(3, 7).round()),
    (DropoutCNN((10, 12, 1), 3), _floats(3, 10, 12, 1), _LABELS),
    (CNN((9, 8, 3), 3), _floats(3, 9, 8, 3), _LABELS),
    (ResNet(18, 3), _floats(3, 11, 14, 3), _LABELS),
    (CharacterLSTM(9), _TOKENS, _TOKENS[:, ::-1]),
    (WordLSTM(5, 2), _TOKENS, _TOKENS[:, ::-1]),
]


@needs("torch")
@pytest.mark.parametrize(("model", "x", "y"), MODELS, ids=[type(m).__name__ for m, _, _ in MODELS])
def test_a_model_gives_the_same_loss_and_gradient_on_both(model, x, y):
    def loss(params):
        score = model.score(
            model.apply(params, xp.asarray(x), None, False),
            xp.asarray(y),
            xp.asarray([1.0, 1.0, 0.0]),
        )
        penalty = model.penalty(params)
        total = score.loss if penalty is None else score.loss + penalty
        return total, {"loss": total, **{name: pair[0] for name, pair in score.sums.items()}}

    weights, results = model.init(rng.generator(0, "weights")), []
    for name in ("tensorflow", "torch"):
        runtime.of(name).configure()
        with xp.using(name):
            grads, sums = xp.gradient(loss, trees.map_leaves(xp.asarray, weights))
            results.append(trees.map_leaves(xp.to_numpy, grads | sums))
    for name, expected in results[0].items():
        assert_allclose(
            results[1][name], expected, atol=1e-4 * np.abs(expected).max(), err_msg=name
        )


@needs("torch")
@pytest.mark.parametrize(
    "flags",
    [{"algorithm": name} for name in fedopt.algorithms.names()]
    + [{"aggregator": name} for name in fedopt.aggregators.names()]
    + [{"clip_norm": 0.2, "dp_noise_multiplier": 0, "dp_seed": 1}],
    ids=lambda flags: str(next(iter(flags.values()))),
)
def test_five_rounds_agree_on_both(flags):
    flags = with_needs(flags)
    if flags.get("algorithm") == "feddf":
        # On a few rows, some gradients are as small as Adam's ε, and its step magnifies rounding.
        flags["server_examples"] = 100
    results = (fedopt.run(**flags, total_rounds=5, backend=b) for b in ("tensorflow", "torch"))
    assert_agree(*results, 1e-4)
