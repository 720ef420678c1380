"""What the R packages support and what their scripts change, which is known without starting R."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from emlab.backends.base import Mode
from emlab.backends.conversion import check_arguments, listed
from emlab.backends.extensions import logits_of, rules_out_moves
from emlab.backends.programs.messages import Description
from emlab.backends.programs.program import Program
from emlab.backends.support import family_of
from emlab.models import Model


class _RPackage(Program):
    start_seconds = (120.0, 120.0)
    allowed_arguments: ClassVar[tuple[str, ...]]

    def __init__(self, arguments: dict[str, Any] | None = None) -> None:
        self.arguments = arguments or {}  # for the default fit's control
        check_arguments(self.name, self.arguments, self.allowed_arguments)
        # A profile could print something, and standard output is for replies.
        command = ["Rscript", "--no-init-file", "serve.R", self.name]
        folder = Path(__file__).parent
        scripts = sorted(script.name for script in folder.glob(f"{self.name}*.R"))
        super().__init__(self.name, command, folder, scripts, self.arguments)

    def _adopt(self, description: Description) -> None:
        """Keep the class's attributes, which say what is supported without starting R."""

    def _remedy_for_no_program(self) -> str:
        packages = f'install.packages(c("{self.name}", "jsonlite"))'
        return f"put R's Rscript on the PATH, and in R run {packages}"


class DepmixS4(_RPackage):
    name = "depmixS4"
    operations = ("log_likelihood", "posterior", "viterbi", "em", "fit")
    families = (
        *("categorical", "multinomial", "bernoulli", "poisson"),
        *("gaussian/full", "gaussian/diag", "gaussian/spherical", "independent"),
    )
    missing_values = True
    extensions = ("transition", "start", "membership", "regression", "lags")
    allowed_arguments = ("maxit", "tol", "crit")

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        links = (
            "Probabilities without covariates have the identity link, with a closed-form update."
        )
        rows = (
            "It takes a move's covariates from the row before, so they are shifted up by one. Lags "
            "are regressors, and the rows that are only lags are left out."
        )
        if mode == "default":
            return ["fit() from its own random start.", links, rows, *listed(self.arguments)]
        return [
            "random.start=FALSE, and its stopping rule never fires, so it runs as long as the "
            "others. The Viterbi pass that ends each fit is skipped, since it is a slow loop in R.",
            f"{links} So have Poisson rates, which the default log link finds only roughly.",
            "Start, mixing and emission probabilities below 1e-6 are kept; it would set them to 0.",
            "nnet fits its logits with reltol=1e-14, since the default stops 1e-4 to 1e-3 short.",
            rows,
            "Scores, posteriors and paths include the densities, which it computes as a model is "
            "built. The rest of the building is outside the clock.",
        ]

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if reason := super().declines(operation, model, x, lengths):
            if reason.endswith("no gamma emission"):
                return "depmixS4's gamma has its rate fixed at 1, which is another model"
            return reason
        if rules_out_moves(model):
            return "depmixS4's logit cannot rule a move out"
        if logits_of(model) and model.n_states < 2:
            return "depmixS4's logit needs two states or more"
        if model.is_chain and lengths is not None and not np.all(lengths):
            return "depmixS4's kernel reaches outside its arrays on a sequence of length 0"
        first = 0
        for part in getattr(model.emission, "parts", [model.emission]):
            family, columns = family_of(part), slice(first, first + part.n_features)
            first = columns.stop
            if family not in self.families[:-1]:
                return f"depmixS4 has no {family} emission"
            if family == "gaussian/spherical" and part.n_features > 1:  # With one, it is diagonal.
                return "depmixS4's columns cannot share a variance, as a spherical Gaussian's do"
            if x is not None and family in ("gaussian/full", "multinomial"):
                missing = np.isnan(x.reshape(len(x), -1)[:, columns])
                if family == "multinomial" and missing.any():
                    return "depmixS4's multinomial takes no missing values"
                if (missing.any(axis=1) != missing.all(axis=1)).any():
                    return "depmixS4 drops a partly missing row of a full Gaussian altogether"
        return None


class Mclust(_RPackage):
    name = "mclust"
    operations = ("log_likelihood", "posterior", "viterbi", "em", "sample", "fit")
    models = ("mixture",)
    families = ("gaussian",)
    allowed_arguments = ("tol", "itmax", "eps")

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        kinds = "Full, diagonal, spherical and tied covariances are its VVV, VVI, VII and EEE."
        if mode == "default":
            told = "Mclust() is told the number of components and the covariance model."
            return [told, kinds, *listed(self.arguments)]
        return [
            kinds,
            "estep, me and mstep are called for exactly as many updates as the others make, with "
            "tol=0. Labels come from max.col, which is faster than its map.",
        ]
