"""The tuned kernels against the referee, to 1e-10. Each test asserts that they gave the answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from emlab import referee
from emlab.chain import scaled
from emlab.chain.segments import Segment
from emlab.chain.tables import FORWARD
from emlab.compute.jit import kernel_size
from tests.chain.routes import either, fast, rescued
from tests.examples import FAMILIES, STRUCTURES, random_model, with_gaps


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, equal_nan=False)


def assert_exact(model, x, lengths=None, weights=None, states=None, route=fast):
    """Likelihood, filter, posterior, best path and the E-step's counts."""
    data = model.prepare(x, lengths, weights, states)
    plain = referee.lattice_of(model, x, lengths, weights, states)
    expected = route(model.expect, data)
    close(route(model.score, data), plain.log_likelihood)
    close(expected.log_likelihood, plain.log_likelihood)
    close(expected.dynamics.starts, plain.expected_starts)
    close(expected.dynamics.visits, plain.data.row_weights @ plain.gamma)
    if model.is_chain:
        close(expected.dynamics.transitions, plain.expected_transitions)
    close(route(model.posterior, x, lengths, states=states), plain.gamma)
    if states is None:
        close(route(model.filter, x, lengths), plain.filtered)
    path = fast(model.decode, x, lengths, states=states)
    assert_allclose(plain.path_score(path), plain.path_score(plain.best_path()), 1e-13, 1e-10)


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    """Several segments from little data, however their size is tuned."""
    monkeypatch.setattr("emlab.chain.segments.CACHED_NUMBERS", 2**18)
    monkeypatch.setattr("emlab.chain.segments.MIN_ROWS", 4096)


def n_segments(model, x, lengths=None):
    return len(model.prepare(x, lengths).segments)


@settings(max_examples=250)
@given(
    seed=st.integers(0, 2**32),
    family=st.sampled_from(FAMILIES),
    structure=st.sampled_from([*STRUCTURES, "mixture"]),
    k=st.integers(1, 11),
    d=st.integers(1, 5),
    lengths=st.lists(st.integers(0, 9) | st.integers(0, 400), min_size=1, max_size=9).filter(any),
    twists=st.sets(st.sampled_from(["gaps", "outliers", "foreign", "weights", "states"])),
)
def test_any_small_problem(seed, family, structure, k, d, lengths, twists):
    model, rng = random_model(seed, family, k, d, structure), np.random.default_rng(seed)
    x, path = model.sample(lengths, seed)
    if "foreign" in twists:  # Data that the chain could not have made without a struggle.
        x = rng.permutation(model.emission.sample(rng.integers(k, size=len(x)), rng))
    if "outliers" in twists and family != "categorical":
        x[rng.integers(len(x), size=2)] *= rng.choice([10, 30, 100])
    x = with_gaps(x, 0.3, seed) if "gaps" in twists else x
    units = len(lengths) if model.is_chain else len(x)
    weights = rng.choice([0.0, 0.3, 1.0, 7.0], units) if "weights" in twists else None
    states = np.where(rng.random(len(x)) < 0.1, path, -1) if "states" in twists else None
    # Only data that contradict a chain with (nearly) forbidden moves may need log space.
    forbids = model.is_chain and model.transition.min() < 1e-100
    contradicted = bool({"foreign", "outliers"} & twists)
    doubtful = contradicted and (forbids or states is not None)
    assert_exact(model, x, lengths, weights, states, either if doubtful else fast)


@pytest.mark.parametrize(("k", "d"), [(2, 33), (13, 7), (17, 1), (33, 3), (67, 2), (257, 1)])
@pytest.mark.parametrize("structure", ["sticky", "banded", "mixture"])
def test_odd_sizes(k, d, structure):
    model = random_model(k, "full", k, d, structure)
    lengths = [61, 1, 2 + 9000 // k**2]
    assert_exact(model, model.sample(lengths, seed=0)[0], lengths)


@pytest.mark.parametrize("structure", ["slow", "periodic", "banded"])
@pytest.mark.parametrize(("count", "length"), [(16, 64), (30, 35), (1000, 2)])
def test_lanes_that_begin_with_their_sequences(structure, count, length):
    model, lengths = random_model(0, "diag", 40, 1, structure), [length] * count
    x, _ = model.sample(lengths, seed=0)
    segments = model.prepare(x, lengths).segments
    assert len(segments) == 2 and all(segment.width % (8 * length) == 0 for segment in segments)
    assert_exact(model, x, lengths, route=either)


def test_whole_numbers_of_any_size_are_packed_as_numpy_converts_them():
    edges = [0, -1, 2**31, 2**32, -(2**32), 2**53 + 1, 2**63 - 1, -(2**63)]
    drawn = np.random.default_rng(0).integers(-(2**63), 2**63, 192) >> np.arange(192) % 64
    rows, segment = np.append(edges, drawn)[:, None], Segment.of(0, 0, 200, 200)
    columns = segment.pack(rows, np.empty((1, 200)))
    assert_array_equal(columns.T, rows[segment.rows(np.arange(200))].astype(float))


def test_every_short_length():
    model = random_model(0, structure="slow")
    x, _ = model.sample(73, seed=0)
    for length in range(1, len(x)):
        assert_exact(model, x[:length])


def faint(structure, k=5, strength=0.02):
    """States so alike that the data take thousands of steps to tell them apart."""
    means = strength * np.arange(k)[:, None]
    chain = random_model(2, k=k, structure=structure)
    return em.HMM(chain.start, chain.transition, em.Gaussian(means, np.ones(k), "spherical"))


@pytest.mark.parametrize("strength", [0.003, 0.1, 3.0])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_one_sequence_over_several_segments(structure, strength):
    model = faint(structure, strength=strength)
    x, _ = model.sample(36_001, seed=1)
    assert n_segments(model, x) >= 4
    assert_exact(model, x)


@pytest.mark.parametrize("structure", ["slow", "identity", "periodic", "left_to_right"])
def test_evidence_crosses_segments_in_which_nothing_is_observed(structure):
    model = faint(structure, strength=1.0)
    x, _ = model.sample(36_000, seed=2)
    x[2:-2] = np.nan
    assert n_segments(model, x) >= 4
    assert_exact(model, x)


@pytest.mark.parametrize("structure", ["sticky", "slow", "periodic", "mixture"])
@pytest.mark.parametrize(
    "lengths",
    [
        [9000, 9000, 9000, 9000],
        [8999, 2, 0, 0, 17_998, 1, 1, 8999],
        [1, 35_998, 1],
        [8900, 250, 8800, 0, 18_050],
        [3] * 12_000,
    ],
    ids=["on the cuts", "beside the cuts", "long middle", "inside the halos", "short"],
)
def test_sequence_bounds_near_the_cuts(structure, lengths):
    model = faint("dense" if structure == "mixture" else structure)
    model = em.Mixture(model.start, model.emission) if structure == "mixture" else model
    x, _ = model.sample(lengths, seed=3)
    weights = np.random.default_rng(0).choice(
        [0.0, 1.0, 2.5], len(lengths if model.is_chain else x)
    )
    assert n_segments(model, x, lengths) >= 4
    assert_exact(model, x, lengths, weights)


@pytest.mark.parametrize("before", [150, 280, 12_000])
def test_a_state_lost_to_underflow_returns(before):
    """The first state falls out of a double's range; then the data prove that it was never left."""
    model = em.HMM([1, 0], [[0.99, 0.01], [0, 1]], em.Categorical([[0.94, 0.06], [0.06, 0.94]]))
    reversal = np.repeat([0, 1, 0], [5, before, before + before // 5])
    x, lengths = np.concatenate([[0, 1, 1], reversal, [0, 0]]), [3, len(reversal), 2]
    assert_exact(model, x, lengths, [2.0, 0.5, 1.0], route=rescued)
    close(model.log_likelihood(reversal), referee.log_likelihood(model, reversal))
    close(model.posterior(reversal), referee.posterior(model, reversal))
    assert not fast(model.decode, reversal).any()


@pytest.mark.parametrize("length", [6, 1001, 90_001])
def test_tied_best_paths_are_not_mixed(length):
    same = em.Categorical([[0.75, 0.25]] * 3)
    model = em.HMM(np.full(3, 1 / 3), np.roll(np.eye(3), 1, axis=1), same)
    x, _ = model.sample(length, seed=0)
    assert (np.diff(fast(model.decode, x)) % 3 == 1).all()
    close(fast(model.posterior, x), 1 / 3)


@pytest.mark.parametrize("seed", range(4))
def test_many_ties_on_a_long_sequence(seed):
    """All probabilities are powers of two, so that most steps have equally good choices."""
    transition = np.array([np.roll([0.5, 0.5, 0, 0], shift) for shift in range(4)])
    table = [[0.5, 0.25, 0.25], [0.25, 0.5, 0.25]] * 2
    model = em.HMM(np.full(4, 0.25), transition, em.Categorical(table))
    x, _ = model.sample(45_000, seed)
    assert n_segments(model, x) >= 4
    best = referee.path_score(model, x, referee.viterbi(model, x))
    assert referee.path_score(model, x, fast(model.decode, x)) == pytest.approx(best, abs=1e-7)


@pytest.mark.parametrize("step", [0, 14_999, 15_000, 15_001, 41_234, 59_999])
@pytest.mark.parametrize("structure", ["dense", "banded", "mixture"])
def test_an_impossible_step_is_found_in_any_block(structure, step):
    model = random_model(0, "categorical", 3, 1, structure)
    model = model.with_parameters({"probabilities": [[0.2, 0.8, 0], [0.5, 0.5, 0], [1, 0, 0]]})
    x, _ = model.sample(60_000, seed=0)
    assert fast(model.log_likelihood, x) > -np.inf
    x[step] = 2
    assert either(model.log_likelihood, x) == -np.inf
    for method in (model.decode, model.posterior):
        with pytest.raises(em.ImpossibleDataError, match=f"step {step}:"):
            method(x)


def test_a_contradiction_between_distant_blocks_is_impossible():
    model = em.HMM([0.5, 0.5], np.eye(2), em.Categorical([[0.5, 0.5, 0], [0.5, 0, 0.5]]))
    x = np.zeros(100_000, int)
    x[3] = 1
    assert n_segments(model, x) >= 4
    assert fast(model.log_likelihood, x) > -np.inf
    x[-4] = 2
    assert rescued(model.log_likelihood, x) == -np.inf
    for method in (model.decode, model.posterior, model.filter):
        with pytest.raises(em.ImpossibleDataError, match="step 99996:"):
            method(x)


@pytest.mark.parametrize(
    ("family", "structure"),
    [("full", "slow"), ("poisson", "banded"), ("categorical", "sticky"), ("diag", "mixture")],
)
def test_results_do_not_depend_on_the_number_of_threads(family, structure):
    model, lengths = random_model(7, family, 6, 3, structure), [30_011, 5, 700, 9000]
    x = with_gaps(model.sample(lengths, seed=0)[0], 0.02)
    assert n_segments(model, x, lengths) >= 4

    def results(threads):
        em.set_threads(threads)
        fit = em.run_em(model, x, lengths, max_iter=2, tol=None)
        methods = (model.log_likelihood, model.posterior, model.decode)
        return [fit.history, *fit.model.parameters().values(), *(m(x, lengths) for m in methods)]

    try:
        for one, two, five in zip(*(fast(results, n) for n in (1, 2, 5)), strict=True):
            assert_array_equal(one, two)
            assert_array_equal(one, five)
    finally:
        em.set_threads(None)


@pytest.mark.parametrize("k", range(2, 10))
def test_the_kernel_for_each_number_of_states(k):
    assert (kernel_size(k, 3000) == k) == (k <= 8)
    for structure in ("sticky", "left_to_right"):
        model, lengths = random_model(k, "diag", k, 2, structure), [1700, 0, 3, 1297]
        x = with_gaps(model.sample(lengths, seed=0)[0], 0.1)
        assert_exact(model, x, lengths, [0.5, 1.0, 0.0, 1.0])


@pytest.mark.parametrize("structure", ["sticky", "slow", "identity", "mixture"])
@pytest.mark.parametrize("strength", [0.003, 0.1])
def test_statistics_that_are_added_up_as_they_come(structure, strength, monkeypatch):
    monkeypatch.setattr("emlab.models.prepared._WAITING_NUMBERS", 1)
    model = faint("dense" if structure == "mixture" else structure, strength=strength)
    model = em.Mixture(model.start, model.emission) if structure == "mixture" else model
    x, _ = model.sample(100_000, seed=1)
    assert n_segments(model, x) > model.prepare(x).max_results
    assert_exact(model, x)


def test_one_zero_among_the_transitions_costs_no_second_sweep(monkeypatch):
    dense = random_model(0, "diag", 8, 1, "sticky")
    moves = dense.transition.copy()
    moves[0, 0], moves[0, 7] = moves[0, 0] + moves[0, 7], 0.0
    model = dense.with_parameters({"transition": moves})
    x, stages, run = model.sample(1000, seed=0)[0], [], scaled.run
    monkeypatch.setattr(
        scaled, "run", lambda stage, *rest: stages.append(stage) or run(stage, *rest)
    )
    close(model.log_likelihood(x), referee.log_likelihood(model, x))
    close(model.filter(x), referee.lattice_of(model, x).filtered)
    assert stages == [FORWARD, FORWARD]


def test_a_filter_is_not_misled_by_a_path_that_later_dies():
    """For a while the data favour a state that cannot be reached, by far more than the floor."""
    model = em.HMM([1, 0], np.eye(2), em.Categorical([[0.9, 0.1], [0.1, 0.9]]))
    x = np.repeat([0, 1, 0], [5, 200, 400])
    assert_array_equal(rescued(model.filter, x), np.tile([1.0, 0.0], (len(x), 1)))
    assert not rescued(model.sample_posterior, x, seed=0).any()


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("family", ["diag", "categorical"])
def test_forward_backward_and_posterior_paths_take_the_fast_route(structure, family):
    model = random_model(3, family, 4, 1, structure)
    x, _ = model.sample(2500, seed=0)
    plain, found = referee.lattice_of(model, x), fast(model.forward_backward, x)
    close(found.gamma, plain.gamma)
    close(fast(lambda: found.expected_transitions), plain.expected_transitions)
    xi = fast(lambda: found.xi)
    close(xi.sum(axis=0), plain.expected_transitions)
    close(xi.sum(axis=2), plain.gamma[:-1])
    close(xi.sum(axis=1), plain.gamma[1:])
    if model.transition.min() > 1e-20:
        fast(lambda: (found.log_alpha, found.log_beta, model.log_likelihood(x)))
    close(np.exp(found.log_alpha + found.log_beta - plain.log_likelihood), plain.gamma)
    paths = fast(model.sample_posterior, x, n_paths=3, seed=0)
    assert all(plain.path_score(path) > -np.inf for path in paths)


def test_a_state_that_cannot_emit_the_data_gets_exactly_nothing():
    table = [[0.5, 0.5, 0], [0.3, 0.7, 0], [0, 0, 1]]
    model = em.HMM(np.full(3, 1 / 3), np.full((3, 3), 1 / 3), em.Categorical(table))
    x = np.random.default_rng(0).integers(2, size=3000)
    counts = fast(model.expect, model.prepare(x)).dynamics
    assert not counts.transitions[2].any() and not counts.transitions[:, 2].any()
    assert not fast(model.posterior, x)[:, 2].any() and not fast(model.filter, x)[:, 2].any()


def test_subnormal_numbers_are_back_after_a_pass():
    model = random_model(0)
    fast(model.posterior, model.sample(50, seed=0)[0])
    assert np.float64(1e-308) * np.float64(1e-3) > 0


@given(
    n=st.integers(1, 200), d=st.integers(1, 11), cuts=st.tuples(st.floats(0, 1), st.floats(0, 1))
)
def test_rows_come_back_from_their_columns(n, d, cuts):
    rows = np.arange(n * d).reshape(n, d) - 2**40
    low, high = sorted(round(cut * (n - 1)) for cut in cuts)
    segment, out = Segment.of(0, low, high + 1, n), np.zeros((n, d))
    columns = segment.pack(rows, np.empty((d, segment.width)))
    assert_array_equal(columns.T, rows[np.minimum(segment.rows(np.arange(segment.width)), n - 1)])
    segment.unpack(columns, out)
    assert_array_equal(out[low : high + 1], rows[low : high + 1])
    assert not out[:low].any() and not out[high + 1 :].any()
