"""Pictures of models, data and fits. Each is drawn on `ax`, or on new axes, which it returns."""

from emlab.plot.diagnostics import residuals
from emlab.plot.fits import selection, trace, transitions
from emlab.plot.observations import densities, posterior, states

__all__ = ["densities", "posterior", "residuals", "selection", "states", "trace", "transitions"]
