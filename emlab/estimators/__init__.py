"""hmmlearn's seven classes on emlab's engine: `from emlab import estimators as hmm`."""

from emlab.estimators.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from emlab.estimators.gaussian import GMMHMM, GaussianHMM
from emlab.estimators.monitor import ConvergenceMonitor
from emlab.estimators.variational import VariationalCategoricalHMM, VariationalGaussianHMM

__all__ = [
    "GMMHMM",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
    "VariationalCategoricalHMM",
    "VariationalGaussianHMM",
]
