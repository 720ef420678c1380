"""Regressions: families whose mean, through a link, is linear in covariates and earlier rows."""

from emlab.emissions.regression.base import Regression
from emlab.emissions.regression.counts import NegativeBinomialRegression, PoissonRegression
from emlab.emissions.regression.gamma import GammaRegression
from emlab.emissions.regression.gaussian import GaussianRegression
from emlab.emissions.regression.logit import BernoulliRegression, CategoricalRegression
from emlab.emissions.regression.student_t import StudentTRegression

__all__ = [
    "BernoulliRegression",
    "CategoricalRegression",
    "GammaRegression",
    "GaussianRegression",
    "NegativeBinomialRegression",
    "PoissonRegression",
    "Regression",
    "StudentTRegression",
]
