"""The search for the best likelihood, and the collapsed fits that must not set it."""

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

import emlab as em
from emlab.referee import lattice_of
from emlab.study import optimum, problem
from emlab.study.collapse import collapsed
from emlab.study.plan import make_plan
from tests.study.test_trials import run
from tests.study.toys import config

GAUSSIAN = {"emission": "gaussian", "covariance_type": "diag", "states": 3, "features": 2}
BULK = np.random.default_rng(0).normal(size=(200, 2))


def judge(emission, x):
    """The verdict on a mixture and on a chain with this emission, which must be the same."""
    even, lengths = np.full(emission.n_states, 1 / emission.n_states), np.array([len(x)])
    models = em.Mixture(even, emission), em.HMM(even, np.tile(even, (len(even), 1)), emission)
    (verdict,) = {collapsed(model, lattice_of(model, x, lengths)) for model in models}
    return verdict


def gaussian(kind, variance, unit=1.0):
    spreads = unit**2 * np.array([1.0, variance])
    shaped = {
        "diag": spreads[:, None] * np.ones(2),
        "spherical": spreads,
        "full": spreads[:, None, None] * np.eye(2),
        "tied": unit**2 * np.eye(2),
    }
    return em.Gaussian(unit * np.array([[0.0, 0.0], [30.0, 30.0]]), shaped[kind], kind)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize(
    ("far", "kinds"),
    [
        ([[30, 30]], {"diag", "spherical", "full"}),
        ([[30, 30]] * 9, {"diag", "spherical", "full"}),
        ([[30, 30], [30, 30.1], [30, 29.9]], {"diag", "full"}),
        ([[30, 30], [30.1, 30.2]], {"full"}),
        ([[30, 30], [30.1, 30.2], [29.9, 30.1]], set()),
        ([[30, np.nan], [30.1, 30.2], [29.9, np.nan]], {"diag", "full"}),
        (np.empty((0, 2)), set()),
    ],
    ids=["a row", "a tie", "one column", "a line", "a triangle", "gaps", "an empty state"],
)
def test_a_gaussian_state_collapses_where_its_covariance_can_become_singular(far, kinds, unit):
    x = unit * np.vstack([BULK, far])
    # 0.01 is where hmmlearn's prior stops a collapse, far above the engine's floor.
    types = ("diag", "spherical", "full", "tied")
    assert {kind for kind in types if judge(gaussian(kind, 0.01, unit), x)} == kinds


def test_a_tied_covariance_collapses_only_with_every_state():
    assert judge(gaussian("tied", 1), [[0.0, 0.1], [0.0, 0.3], [30, 30.2], [30, 29]])


@pytest.mark.parametrize("tied", [False, True])
def test_the_other_continuous_families(tied):
    waits = np.exp(BULK[:, :1])
    nearby = np.zeros((5, 1)) if tied else np.linspace(1e-7, 1e-6, 5)[:, None]
    far = np.vstack([waits, 90 + nearby])
    spike = em.Gaussian([1.0, 90.0], [4.0, 1e-12], "diag")
    counts = np.column_stack([np.arange(len(far)) % 3, far])
    nested = em.MixtureEmission([[0.9, 0.1]], spike)
    cases = [
        (em.Exponential([1.0, 1e7]), np.vstack([waits, nearby])),
        (em.Gamma([1.0, 9e13], [1.0, 1e12]), far),
        (em.StudentT([1.0, 90.0], [1.0, 1e-6], [30, 30]), far),
        (nested, far),
        (em.Independent([em.Poisson([1.0, 1.0]), spike]), counts),
        (em.Independent([em.Poisson([1.0]), nested]), counts),
    ]
    assert [judge(*case) for case in cases] == [tied] * len(cases)


@pytest.mark.parametrize(("n_tied", "expected"), [(20, False), (400, True)])
def test_a_student_t_collapses_on_a_tie_while_its_tails_keep_the_other_rows(n_tied, expected):
    x = np.vstack([BULK[:, :1], np.zeros((n_tied, 1))])
    fit = em.run_em(em.fit_mixture(x, 1, "student_t").maximum, x)  # With no floor from rounding.
    assert (fit.model.emission.scales.item() < 1e-4) == expected
    assert judge(fit.model.emission, x) == expected


def test_bounded_likelihoods_do_not_collapse():
    assert not judge(em.Poisson([0.0, 9.0]), [[0]] * 5 + [[9]])
    assert not judge(em.Exponential([1.0, 1e-3]), np.vstack([np.exp(BULK[:, :1]), [[1e3]]]))


def test_a_collapse_is_found_in_any_backend_and_does_not_set_the_searchs_result(tmp_path):
    values = np.insert(BULK[:, 0] + 4 * (np.arange(200) // 50 % 2), 120, 60.0)
    (tmp_path / "mine.csv").write_text("\n".join(["v", *map(str, values)]))
    scenario = {"name": "m", "data": {"path": tmp_path / "mine.csv", "columns": "v", "heldout": 0}}
    fit = {"states": 3, "emission": "gaussian", "covariance_type": "diag", "audit": False}
    fit |= {"mode": "default"}
    study = config(backends=["native", "hmmlearn"], fit=fit) | {"scenario": scenario}
    ours, theirs = (outcome for _, outcome in run(study))
    for outcome in (ours, theirs):
        assert np.max(outcome.details.model["means"]) == pytest.approx(60)
        assert outcome.measures.collapsed
    assert (ours.measures.search_log_likelihood or -np.inf) < ours.measures.log_likelihood - 10


def test_the_search_finds_what_a_shared_start_misses():
    scenario = {"truth": None, "random": GAUSSIAN, "sequences": 30, "outliers": 0.03}
    gaps = []
    for posed, outcome in run(
        config(scenario, replicates=3, fit={"start": "data", "audit": False})
    ):
        x, lengths, best = posed.data.x, posed.data.lengths, outcome.measures.search_log_likelihood
        peers = [GaussianHMM(3, n_iter=30, random_state=s).fit(x, lengths) for s in range(2)]
        assert best > max(peer.score(x, lengths) for peer in peers) - 0.1
        gaps.append(best - outcome.measures.log_likelihood)
    assert max(gaps) > 100


def test_one_search_serves_every_backend_mode_and_start_on_seeds_of_its_own(monkeypatch):
    seeds, default_fit = [], optimum.default_fit
    monkeypatch.setattr(problem, "_SEARCHED", {})
    monkeypatch.setattr(
        optimum, "default_fit", lambda *a, **k: seeds.append(a[3]) or default_fit(*a, **k)
    )
    fit = {"mode": ["matched", "default"], "start": ["truth", "random"], "audit": False}
    study = config(backends=["native", "hmmlearn"], fit=fit)
    results = [outcome.measures.search_log_likelihood for _, outcome in run(study)]
    assert (len(results), len(set(results)), len(seeds)) == (6, 1, 1)
    assert seeds[0] not in {trial.seed for trial in make_plan(study).trials()}
