"""statsmodels: its MarkovRegression, which has one Gaussian column."""

from emlab.backends.statsmodels.adapter import Statsmodels

__all__ = ["Statsmodels"]
