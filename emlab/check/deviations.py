"""Where the reference libraries, called as shipped, depart from the textbook.

The adapters correct or avoid these, so that matched mode compares like with like. Here each is
shown on its smallest input, beside the value that follows by hand.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import emlab as em
from emlab.backends import get_backend
from emlab.backends.hmmlearn import to_hmmlearn
from emlab.backends.pomegranate import to_pomegranate
from emlab.check.known import is_older
from emlab.check.result import Difference, Result

Probe = Callable[[], tuple[Any, float]]  # what the library gives, and what is right


@dataclass(frozen=True)
class Deviation:
    library: str
    since: str
    name: str
    about: str
    probe: Probe
    seen: float | str | None  # the wrong value on record; None if it depends on a random start
    tolerance: float  # relative, around the right value

    def show(self, version: str | None) -> Result:
        """Run the probe. A value that is neither right nor the one on record is a difference."""
        labels = self.library, version, "defaults", self.name
        silenced = logging.root.manager.disable
        logging.disable(logging.WARNING)  # the libraries complain of inputs this small
        try:
            with warnings.catch_warnings(action="ignore"):
                given, right = self.probe()
        except Exception as error:
            raised = Difference("value", "no valid answer", f"{type(error).__name__}: {error}")
            return Result(*labels, "differs", ("value",), (raised,), self.about)
        finally:
            logging.disable(silenced)
        number = not isinstance(given, str)
        evidence = f"{self.about} {f'{given:.6g}' if number else given}, for {right:.6g}."
        if number and abs(given - right) <= self.tolerance * abs(right):
            if is_older(version, self.since):
                return Result(*labels, "agrees", ("value",))
            note = f"No longer seen. Known since {self.since}: {evidence}"
            return Result(*labels, "gone", ("value",), note=note)
        if not self._is_on_record(given):
            changed = Difference("value", "changed", f"{evidence} On record: {self.seen}.")
            return Result(*labels, "differs", ("value",), (changed,))
        return Result(*labels, "known", ("value",), note=f"Known since {self.since}: {evidence}")

    def _is_on_record(self, given: Any) -> bool:
        if self.seen is None:
            return True
        if isinstance(given, str) or isinstance(self.seen, str):
            return given == self.seen
        return bool(np.isclose(given, self.seen, rtol=1e-4, atol=0, equal_nan=True))


DEVIATIONS: list[Deviation] = []


def _of(
    library: str, since: str, seen: float | str | None, tolerance: float = 1e-8
) -> Callable[[Probe], Probe]:
    """Record a probe, named after the function and described by its docstring."""

    def record(probe: Probe) -> Probe:
        name = "defaults/" + probe.__name__.replace("_", "-")
        about = probe.__doc__ or ""
        DEVIATIONS.append(Deviation(library, since, name, about, probe, seen, tolerance))
        return probe

    return record


def _normal(mean: float = 0.0, variance: float = 1.0) -> Any:
    return em.Gaussian([[mean]], [[variance]], "diag")


def _one_state(emission: Any) -> em.HMM:
    return em.HMM([1.0], [[1.0]], emission)


def _column(*values: float) -> np.ndarray:
    return np.array(values)[:, None]


def _hmmlearn_step(emission: Any, x: np.ndarray, **arguments: Any) -> Any:
    return to_hmmlearn(_one_state(emission), n_iter=1, **arguments).fit(x)


def _pomegranate_state(emission: Any) -> Any:
    return to_pomegranate(_one_state(emission)).distributions[0]


@_of("hmmlearn", "0.3.3", seen=10.0)
def gmm_covariances() -> tuple[Any, float]:
    """GMMHMM takes the scatter about the previous means. The variance of -1, 1 from mean 3:"""
    fitted = _hmmlearn_step(em.MixtureEmission([[1.0]], _normal(3.0)), _column(-1.0, 1.0))
    return fitted.covars_.item(), 1.0


@_of("hmmlearn", "0.3.3", seen=0.8)
def gmm_spherical_prior() -> tuple[Any, float]:
    """GMMHMM's spherical prior is flat only if n_mix = n_features. The variance of ±(1, 1):"""
    emission = em.MixtureEmission([[1.0]], em.Gaussian([[0.0, 0.0]], [1.0], "spherical"))
    return _hmmlearn_step(emission, np.array([[-1.0, -1.0], [1.0, 1.0]])).covars_.item(), 1.0


@_of("hmmlearn", "0.3.3", seen=0.0051)
def covariance_prior() -> tuple[Any, float]:
    """GaussianHMM adds 0.01 to the scatter, whatever the units. The variance of ±0.01:"""
    return _hmmlearn_step(_normal(), _column(-0.01, 0.01)).covars_.item(), 1e-4


@_of("hmmlearn", "0.3.3", seen=2e5)
def frozen_means() -> tuple[Any, float]:
    """With params="c", GaussianHMM gathers no occupancy. The variance of -1, 1:"""
    fitted = _hmmlearn_step(_normal(), _column(-1.0, 1.0), params="c", covars_prior=0.0)
    return fitted.covars_.item(), 1.0


@_of("hmmlearn", "0.3.3", seen=2)
def spherical_shape() -> tuple[Any, float]:
    """A fit repeats each spherical covariance once a column. len(covars_) for one state:"""
    emission = em.Gaussian([[0.0, 0.0]], [1.0], "spherical")
    return len(_hmmlearn_step(emission, np.eye(2)).covars_), 1


@_of("hmmlearn", "0.3.3", seen="a ValueError")
def scaling_underflow() -> tuple[Any, float]:
    """implementation="scaling" underflows. A standard normal's log-likelihood of 0, 40:"""
    scaled = to_hmmlearn(_one_state(_normal()), implementation="scaling")
    try:
        given = scaled.score(_column(0.0, 40.0))
    except ValueError:
        given = "a ValueError"
    return given, -800 - np.log(2 * np.pi)


@_of("hmmlearn", "0.3.3", seen=12)
def gmm_parameter_count() -> tuple[Any, float]:
    """GMMHMM's AIC counts one state's weights. The parameters of 2 states of 2 components:"""
    components = em.Gaussian(_column(0.0, 1.0, 2.0, 3.0), np.ones((4, 1)), "diag")
    halves = np.full((2, 2), 0.5)
    model = to_hmmlearn(em.HMM(halves[0], halves, em.MixtureEmission(halves, components)))
    x = _column(0.0, 1.0)
    return model.aic(x) / 2 + model.score(x), 1 + 2 + 2 + 4 + 4


@_of("hmmlearn", "0.3.3", seen=80.0)
def poisson_prior() -> tuple[Any, float]:
    """PoissonHMM weighs its prior against all the data. A state's rate from 100, prior 0 of 1:"""
    model = em.HMM([1.0, 0.0], [[0.0, 1.0], [0.0, 1.0]], em.Poisson([[100.0], [1.0]]))
    fitted = to_hmmlearn(model, n_iter=1, lambdas_prior=0.0, lambdas_weight=1.0)
    return fitted.fit(_column(100, 1, 1, 1)).lambdas_[0, 0], 100 / 2


@_of("hmmlearn", "0.3.3", seen=2.0)
def map_score() -> tuple[Any, float]:
    """decode(algorithm="map") sums posteriors. The log-probability of a certain sequence:"""
    model = to_hmmlearn(_one_state(em.Categorical([[1.0]])))
    return model.decode(_column(0, 0), algorithm="map")[0], 0.0


@_of("pomegranate", "1.1.2", seen=0.5)
def end_probabilities() -> tuple[Any, float]:
    """DenseHMM always learns when to stop. The only state's transition to itself, from 2 steps:"""
    fitted = to_pomegranate(_one_state(_normal()), max_iter=1).fit(_column(-1.0, 1.0)[None])
    return fitted.edges.exp().item(), 1.0


@_of("pomegranate", "1.1.2", seen=16)
def diagonal_sampling() -> tuple[Any, float]:
    """A diagonal Normal samples with its variance as the deviation. Variance 4, in 1e6 draws:"""
    return round(_pomegranate_state(_normal(variance=4.0)).sample(10**6).var().item()), 4.0


@_of("pomegranate", "1.1.2", seen=0.39963, tolerance=1e-3)
def gamma_shape() -> tuple[Any, float]:
    """Gamma often skips the refinement of its shape. The shape for 1, 100:"""
    fitted = _pomegranate_state(em.Gamma([[1.0]], [[1.0]])).fit(_column(1.0, 100.0))
    return fitted.shapes.item(), 0.4055  # solves log a - digamma(a) = log(50.5 / 10)


@_of("pomegranate", "1.1.2", seen=0.01)
def variance_floor() -> tuple[Any, float]:
    """Normal's min_cov does nothing. The variance of ±0.1 with min_cov=1:"""
    normal = type(_pomegranate_state(_normal()))(covariance_type="diag", min_cov=1.0)
    return normal.fit(_column(-0.1, 0.1)).covs.item(), 1.0


@_of("pomegranate", "1.1.2", seen=np.nan)
def all_zero_counts() -> tuple[Any, float]:
    """A Poisson fitted to 0, 0 multiplies 0 by log 0. Its log-probability of 0:"""
    fitted = _pomegranate_state(em.Poisson([[1.0]])).fit(_column(0.0, 0.0))
    return fitted.log_probability(_column(0.0)).item(), 0.0


@_of("pomegranate", "1.1.2", seen=0.24197)
def stale_variance() -> tuple[Any, float]:
    """A Normal fitted to 2, 2 goes on scoring with its old variance. Its density at 3:"""
    fitted = _pomegranate_state(_normal()).fit(_column(2.0, 2.0))
    return fitted.probability(_column(3.0)).item(), 0.0


@_of("pomegranate", "1.1.2", seen=-0.91894)
def ignored_weights() -> tuple[Any, float]:
    """A mixture's summarize scores without the weights. The log-likelihood of 0 with weight 2:"""
    mixture = to_pomegranate(em.Mixture([1.0], _normal()))
    return mixture.summarize(_column(0.0), sample_weight=[2.0]).item(), -np.log(2 * np.pi)


def _default_fit(library: str, shape: Any, x: np.ndarray) -> Any:
    return get_backend(library).prepare("fit", shape, x, np.array([len(x)])).answer().model


@_of("scikit-learn", "1.9.1", seen=1.01e-6)
def added_variance() -> tuple[Any, float]:
    """GaussianMixture adds 1e-6 to each variance, whatever the units. The variance of ±1e-4:"""
    fitted = _default_fit("scikit-learn", em.Mixture([1.0], _normal()), _column(-1e-4, 1e-4))
    return fitted.emission.covariances.item(), 1e-8


@_of("scikit-learn", "1.9.1", seen=3.0)
def tied_evidence() -> tuple[Any, float]:
    """BayesianGaussianMixture counts 1 / K of a tied covariance's rows. ν for 4 rows, prior 1:"""
    from sklearn.mixture import BayesianGaussianMixture

    mixture = BayesianGaussianMixture(
        n_components=2, covariance_type="tied", degrees_of_freedom_prior=1, random_state=0
    )
    return mixture.fit(_column(0.0, 1.0, 8.0, 9.0)).degrees_of_freedom_, 1 + 4


@_of("dynamax", "1.0.3", seen=None)
def default_priors() -> tuple[Any, float]:
    """Every block has a prior by default. The smallest Poisson rate fitted to ten zeros:"""
    halves = np.full((2, 2), 0.5)
    shape = em.HMM(halves[0], halves, em.Poisson([[1.0], [1.0]]))
    return _default_fit("dynamax", shape, np.zeros((10, 1))).emission.rates.min(), 0.0
