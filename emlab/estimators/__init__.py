"""hmmlearn's five EM classes on emlab's engine: `from emlab import estimators as hmm`."""

from emlab.estimators.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from emlab.estimators.gaussian import GMMHMM, GaussianHMM
from emlab.estimators.monitor import ConvergenceMonitor

__all__ = [
    "GMMHMM",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "MultinomialHMM",
    "PoissonHMM",
]
