"""The default fit of chains that rule some moves out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em

CYCLE = (np.eye(4) + np.roll(np.eye(4), 1, axis=1)) > 0


def stages(levels, durations, n_sequences, seed):
    rng = np.random.default_rng(seed)
    paths = [
        np.repeat(np.arange(len(levels)), rng.poisson(durations) + 1) for _ in range(n_sequences)
    ]
    path = np.concatenate(paths)
    return np.take(levels, path) + rng.normal(size=len(path)), list(map(len, paths)), path


@pytest.mark.parametrize(
    ("seed", "durations", "n_sequences"),
    [
        *((seed, [400, 20, 150, 30, 300], 1) for seed in range(3)),
        *((seed, [8, 3, 10, 4, 6], 40) for seed in range(3)),
        (0, [22_000, 40, 6000, 500, 2000], 1),  # Any other chain would be searched on an excerpt.
    ],
)
def test_left_to_right_finds_stages_that_look_alike(seed, durations, n_sequences):
    levels = [3.0, 0.0, 3.0, 6.0, 0.0]
    x, lengths, path = stages(levels, durations, n_sequences, seed)
    fit = em.fit_hmm(x, 5, lengths=lengths, structure="left_to_right", seed=seed)
    assert_array_equal(fit.model.start, np.eye(5)[0])
    assert not np.tril(fit.model.transition, -1).any()
    assert fit.n_parameters == 10 + 10
    assert (fit.model.decode(x, lengths) == path).mean() > 0.95
    assert_allclose(fit.model.emission.means[:, 0], levels, atol=0.7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options", [{}, {"stationary": True}, {"transition": "~ a"}, {"prior": 0.5}]
)
def test_a_mask_is_kept_and_the_truth_is_matched(seed, options):
    transition = np.where(CYCLE, 0.15, 0.0) + 0.7 * np.eye(4)
    truth = em.HMM(np.full(4, 0.25), transition, em.Poisson([12.0, 1.0, 25.0, 5.0]))
    x, _ = truth.sample(800, seed)
    data = em.Data(x, covariates={"a": np.random.default_rng(seed).normal(size=800)})
    fit = em.fit_hmm(data, 4, "poisson", structure=CYCLE, seed=seed, **options)
    assert not fit.model.transition_at({"a": [0.5]})[0, ~CYCLE].any()
    assert fit.log_likelihood > truth.log_likelihood(x)


def test_known_states_do_not_loosen_the_structure():
    x, lengths, path = stages([3.0, 0.0, 3.0], [20, 10, 20], 5, 0)
    known = np.where(np.arange(len(x)) % 17 == 0, path, -1)
    fit = em.fit_hmm(x, 3, lengths=lengths, states=known, structure="left_to_right")
    assert not np.tril(fit.model.transition, -1).any()
    assert (fit.model.decode(x, lengths) == path).mean() > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": "left-right"}, "give 'left_to_right', or a mask"),
        ({"structure": np.ones((3, 3))}, r"mask of shape \(2, 2\)"),
        ({"structure": [[0.9, 0.1], [0, 1]]}, "holding True or False"),
        ({"structure": [[1, 1], [0, 0]]}, "no move from state 1"),
        ({"structure": "left_to_right", "stationary": True}, "leave stationary out"),
    ],
)
def test_a_structure_with_no_meaning_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        em.fit_hmm(np.arange(20.0), 2, **options)
