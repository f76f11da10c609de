"""The expected values are from jax-privacy 2.0.0 and dp-accounting 0.6.0."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import fedopt
from fedopt import privacy, xp
from fedopt.aggregators.clipping import Clipping
from fedopt.population import Call, Population, selection
from fedopt.privacy import Sampling, accounting
from fedopt.privacy.blt import CorrelatedMean, Toeplitz
from tests.privacy.test_privacy import FEATURES, FLAGS

PUBLISHED = privacy.get("blt").matrix


def streamed(matrix, draws):
    mechanism = CorrelatedMean(fedopt.aggregators.get("mean"), Clipping(1.0), 1, 1.0, matrix)
    state, noises = mechanism.init({"w": xp.zeros([])}), []
    for draw in draws:
        noise, state = mechanism.correlated({"w": xp.asarray(draw, xp.float32)}, state)
        noises.append(float(noise["w"]))
    return noises


def test_the_noise_equals_jax_privacys(each_xp):
    column = [1, 0.499644932, 0.379746270, 0.312713529, 0.272445404, 0.246040279]
    inverse = [1, -0.499644932, -0.130101211, -0.057970819, -0.037829398, -0.028314435]
    assert_allclose(PUBLISHED.column(6), column, atol=1e-9)
    assert_allclose(streamed(PUBLISHED, [1, 0, 0, 0, 0, 0]), inverse, rtol=1e-7)
    expected = [1, -2.499644932, 1.369188654, 2.952409137]
    assert_allclose(streamed(PUBLISHED, [1, -2, 0.5, 3]), expected, rtol=1e-7)


def test_the_matrix_undoes_the_noise(each_xp):
    draws = np.random.default_rng(0).normal(size=40).astype(np.float32)
    matrix = np.tril(scipy.linalg.toeplitz(PUBLISHED.column(40)))
    assert_allclose(matrix @ streamed(PUBLISHED, draws), draws, atol=1e-6)
    assert streamed(Toeplitz((0.5,), (0.0,)), draws) == draws.tolist()
    assert_allclose(streamed(Toeplitz((1.0,), (1.0,)), draws), np.diff(draws, prepend=0), 1e-6)
    assert Toeplitz((0.5,), (0.0,)).sensitivity(40, 6, 7) ** 2 == pytest.approx(7)


@pytest.mark.parametrize(
    ("rounds", "separation", "turns", "squared", "epsilon"),
    [
        (100, 100, 1, 2.66197720, 1.3121),
        (100, 50, 2, 6.34453172, 2.0693),
        (100, 10, 3, 14.92039232, 3.2546),
        (100, 10, 10, 82.58307622, 8.2411),
        (2000, 400, 5, 21.19477186, 3.9264),
        (4000, 400, 5, 23.84497933, 4.1828),
    ],
)
def test_sensitivity_and_epsilon(rounds, separation, turns, squared, epsilon):
    sensitivity = PUBLISHED.sensitivity(rounds, separation, turns)
    assert sensitivity**2 == pytest.approx(squared, abs=1e-8)
    found = accounting.epsilon_of_one(7.379 / sensitivity, 1e-10, "pld")
    assert found == pytest.approx(epsilon, abs=1e-4)


@pytest.mark.parametrize(
    ("rate", "noise", "rounds", "pld", "rdp"),
    [(0.01, 1, 1000, 1.8282, 2.1014), (0.1, 2, 100, 2.3374, 2.5806), (1, 5, 10, 2.5944, 2.8137)],
)
def test_both_accountants_under_poisson_sampling(rate, noise, rounds, pld, rdp):
    sampling = Sampling(100, round(100 * rate))
    found = [
        privacy.get("gaussian", accountant=name).epsilon(sampling, noise, rounds)
        for name in ("pld", "rdp")
    ]
    assert found == pytest.approx([pld, rdp], abs=1e-4)


@pytest.mark.parametrize(("population", "given", "gap"), [(20, None, 6), (20, 3, 3), (3, None, 1)])
def test_the_sampler_keeps_turns_apart_and_can_start_at_any_round(population, given, gap):
    def cohorts(rounds):
        mechanism = privacy.get("blt", min_separation=given)
        sampler = mechanism.sampler(Sampling(population, 3), selection.get("uniform"))
        return [sampler(Call(Population(range(population), 1), r, 3, 0, None)) for r in rounds]

    drawn = cohorts(range(1, 201))
    assert {len(set(cohort)) for cohort in drawn} == {3}
    for client in range(population):
        assert np.diff([r for r, cohort in enumerate(drawn) if client in cohort]).min() == gap
    assert cohorts([77, 5]) == [drawn[76], drawn[4]]


def test_a_run_has_the_noise_and_the_epsilon_that_it_states(backend):
    flags = FLAGS | {"dp_mechanism": "blt", "dp_noise_multiplier": 7.379, "dp_delta": 1e-10}
    flags |= {"dp_accountant": "pld", "backend": backend, "rounds_per_eval": 100}
    fedopt.run(**flags | {"total_rounds": 3})
    result = fedopt.run(**flags | {"total_rounds": 100})
    assert (result.metrics["train/num_clients"][1:] == 2).all()
    assert result.metrics["privacy/epsilon"].iloc[-1] == pytest.approx(8.2411, abs=1e-4)
    # The model is the sum of all the rounds' noise.
    inverse = np.linalg.inv(np.tril(scipy.linalg.toeplitz(PUBLISHED.column(100))))
    expected = 7.379 * 0.5 / 2 * np.linalg.norm(inverse.sum(0))
    assert result.params["w"].std() == pytest.approx(expected, rel=3 / FEATURES**0.5)


@pytest.mark.parametrize(("mechanism", "accountant"), [("blt", "rdp"), ("gaussian", "pld")])
def test_a_target_is_just_met(mechanism, accountant):
    rule, sampling = privacy.get(mechanism, accountant=accountant), Sampling(100, 1)
    assert 0.09999 < rule.epsilon(sampling, rule.least_noise(sampling, 0.1, 20), 20) <= 0.1


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"protocol": "fedbuff"}, "speed decides how often"),
        ({"client_speeds": "lognormal", "over_selection": 1.5}, "push another out"),
        ({"selection": "round_robin"}, "own sampler"),
        ({"compression": "top_k", "compression_error_feedback": True}, "earlier turns"),
        ({"corruption": "ipm", "corrupted_fraction": 0.1}, "shapes each attacker's"),
        ({"dp_mechanism": "blt", "selection": "uniform_fast"}, "own sampler"),
        ({"dp_mechanism": "blt", "clip_quantile": 0.5}, "one bound in all rounds"),
        ({"dp_mechanism": "blt", "dp_min_separation": 11}, "fill only 10 cohorts"),
        ({"dp_mechanism": "blt", "dp_blt_decays": "1", "dp_blt_scales": "1.1"}, "from 0 to 1"),
        ({"dp_mechanism": "blt", "dp_blt_decays": "1,1", "dp_blt_scales": ".6,.6"}, "at most 1"),
    ],
)
def test_what_epsilon_would_not_cover_is_refused(flags, reason, tmp_path):
    with pytest.raises(fedopt.InputError, match=reason):
        fedopt.run(**FLAGS | flags, dp_noise_multiplier=1)
    assert not (tmp_path / "runs").exists()
