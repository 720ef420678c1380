"""Pictures of models, data and fits. Each is drawn on `ax`, or on new axes, which it returns."""

from emlab.plot.covariates import long_run_curves, membership_curves, transition_curves
from emlab.plot.diagnostics import residuals
from emlab.plot.fits import selection, trace, transitions
from emlab.plot.observations import densities, posterior, states
from emlab.plot.regressions import regression_curves

__all__ = [
    "densities",
    "long_run_curves",
    "membership_curves",
    "posterior",
    "regression_curves",
    "residuals",
    "selection",
    "states",
    "trace",
    "transition_curves",
    "transitions",
]
