"""Values that only arithmetic has parted count as tied; values that are truly tiny do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.data.resolution import Resolution

NOISY = {
    "differences": lambda steps: np.diff(np.r_[0.0, steps].cumsum() + 1000),
    "a round trip": lambda steps: np.fft.irfft(np.fft.rfft(steps)),
    "distances": lambda steps: abs(np.fft.irfft(np.fft.rfft(steps))) * (np.arange(2000) > 100),
}

DRAWS = {
    "exponential": lambda rng, scales: rng.exponential(scales),
    "gamma": lambda rng, scales: rng.gamma(3, scales),
    "log_normal": lambda rng, scales: rng.lognormal(np.log(scales), 0.5),
}


@pytest.mark.parametrize("kind", NOISY)
def test_the_step_shows_through_the_noise_of_arithmetic(kind):
    steps = 0.1 * np.random.default_rng(0).integers(-3, 4, 2000)
    x = NOISY[kind](steps)
    assert len(np.unique(x)) > 7
    assert_allclose(Resolution.of(x, None, x.std()).at(x), 0.1, rtol=1e-6)


@pytest.mark.parametrize("family", DRAWS)
@pytest.mark.parametrize("powers", [(-12, 0, 1), (-12, -9, -6, -3, 0, 3, 6)])
def test_states_many_powers_of_ten_apart_are_no_spikes(family, powers):
    rng = np.random.default_rng(0)
    states = rng.integers(len(powers), size=1200)
    x = DRAWS[family](rng, 10.0 ** np.array(powers)[states])
    from_truth = em.run_em(em.fit_supervised(x, states, family, model="mixture"), x)
    fit = em.fit_mixture(x, len(powers), family)
    assert fit.discount == 0
    assert fit.log_likelihood > from_truth.log_likelihood - 0.01


def test_tiny_values_beside_true_zeros_keep_their_own_widths():
    x = np.r_[np.zeros(50), 10 ** np.random.default_rng(0).uniform(-30, 0, 500)]
    assert Resolution.of(x, None, x.std()).at(x[50:]).max() < 1e-28
