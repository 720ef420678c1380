"""The weighted step of a generalised linear model, for covariates on the chain and on emissions.

Coefficients have shape (G, C, P): groups, such as states; outcomes, of which a logit has several
and any other model one; and terms.
"""

from emlab.glm.logit import logit_sums, softmax
from emlab.glm.newton import Quadratic, newton_step, unbounded
from emlab.glm.regressors import Basis, Regressors, products_of, symmetric

__all__ = [
    "Basis",
    "Quadratic",
    "Regressors",
    "logit_sums",
    "newton_step",
    "products_of",
    "softmax",
    "symmetric",
    "unbounded",
]
