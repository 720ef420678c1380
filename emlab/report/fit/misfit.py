"""What the residuals, and the rows' order, say against a model."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc, kolmogorov, ndtr

from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis
from emlab.compute.arrays import Floats
from emlab.family.layers import layers_of
from emlab.family.registry import FAMILIES
from emlab.report.page.document import Finding
from emlab.report.page.text import listing, number

_LEVEL = 0.001  # Of each test. They run on every column of every report.
_ENOUGH = 30  # Rows. Fewer show nothing.
_FAR = 3.0  # A residual beyond this is in the tail.

# With many rows a test finds any misfit, so it must also be large enough to matter.
_CORRELATION = 0.05
_TAIL_RATIO = 1.5  # Of the residuals in the tails to the number expected there.
_DISTANCE = 0.1  # Between the residuals' distribution function and the standard normal one.


def misfit(decoding: Decoding, diagnosis: Diagnosis) -> list[Finding]:
    """A warning for each kind that there is, or else the word that there is none."""
    columns = zip(decoding.table.names, diagnosis.residuals.T, strict=True)
    residuals = {name: values[~np.isnan(values)] for name, values in columns}
    found = [*_order(decoding, diagnosis), *_tails(residuals), *_shape(residuals)]
    if max(map(len, residuals.values())) > _ENOUGH and not any(own.warning for own in found):
        checked = "their correlation from row to row, " * decoding.has_order
        evidence = f"Nothing stands out in {checked}their distribution or their tails."
        found.insert(0, Finding("The residuals show no clear misfit.", evidence))
    return found


def _order(decoding: Decoding, diagnosis: Diagnosis) -> Iterator[Finding]:
    model, table = decoding.named.model, decoding.table
    correlated = []
    for d, name in enumerate(table.names):
        r, pairs = diagnosis.autocorrelation(d)
        if pairs >= _ENOUGH and abs(r) > _CORRELATION and 2 * ndtr(-abs(r) * pairs**0.5) < _LEVEL:
            correlated.append(f"{number(r, 2)} in {name}")
    evidence = f"Successive residuals have a correlation of {listing(correlated, 3)}."
    if model.is_chain and not decoding.source.time and (key := _sorted_by(decoding)):
        yield Finding(
            f"The rows are sorted by {key}.",
            "A chain takes their order for time. If the file was sorted, put the rows back in "
            "their order, or if they have none, fit a mixture.",
            warning=True,
        )
    if correlated and decoding.has_order:
        cause = "A trend, a cycle or too few states" if model.is_chain else "States that last"
        yield Finding(
            "The model misses some dependence between rows.",
            f"{evidence} {cause} would do this{_remedy(decoding)}",
            warning=True,
        )
    elif correlated:
        yield Finding(
            "Neighbouring rows are alike.",
            "That does not matter to a mixture if the file is only sorted or grouped. If the rows "
            "follow each other in time, a hidden Markov model may suit them better.",
        )


def _sorted_by(decoding: Decoding) -> str | None:
    """The first column of numbers that never turns round, if any."""
    table = decoding.table
    for name, values, alphabet in zip(table.names, table.x.T, table.alphabets, strict=True):
        steps = np.diff(values[~np.isnan(values)])
        is_sorted = steps.any() and ((steps >= 0).all() or (steps <= 0).all())
        if alphabet is None and len(steps) >= _ENOUGH and is_sorted:
            return name
    return None


def _remedy(decoding: Decoding) -> str:
    """The end of the sentence on dependence: for a fit, its harm and the options that may help."""
    model = decoding.named.model
    if decoding.fit is None:
        return "."
    harm = ", and it makes the intervals too narrow."
    if not model.is_chain:
        return f"{harm} Leave out --model mixture to describe them."
    layers = [layers_of(model.emission, d) for d in range(model.emission.n_features)]
    plain = [own[-1][0].regression_of or own[-1][0].name for own in layers]
    regressions = [FAMILIES.get(f"{name}_regression") for name in plain]
    outer = {layer.name for own in layers for layer, _ in own[:-1]}
    if None in regressions or "mixture" in outer:
        return harm
    options = ["more terms in --regression" if _has_covariates(decoding) else "--regression"]
    if "inflated" not in outer and all(own and "lags" in own.__match_args__ for own in regressions):
        options.insert(0, "more --lags" if model.emission.lags else "--lags")
    return f"{harm} Try {' or '.join(options)}."


def _has_covariates(decoding: Decoding) -> bool:
    return any(design.variables for design in decoding.named.model.emission.designs)


def _tails(residuals: dict[str, Floats]) -> Iterator[Finding]:
    heavy, rate = [], 2 * ndtr(-_FAR)
    for name, values in residuals.items():
        far, expected = int((abs(values) > _FAR).sum()), len(values) * rate
        if far > _TAIL_RATIO * expected and bdtrc(far - 1, len(values), rate) < _LEVEL:
            heavy.append(f"{far:,} in {name} where {number(expected, 2)} are expected")
    if heavy:
        yield Finding(
            "There are more extreme values than the model allows.",
            f"Residuals beyond ±{_FAR:g}: {listing(heavy, 3)}. Look for outliers, or try a family "
            "with heavier tails: student_t for measurements, negative_binomial for counts.",
            warning=True,
        )


def _shape(residuals: dict[str, Floats]) -> Iterator[Finding]:
    """By the Kolmogorov-Smirnov test, which sees a shift, a wrong spread and a wrong shape."""
    unlike = []
    for name, values in residuals.items():
        if (size := len(values)) < _ENOUGH:
            continue
        midpoints = (np.arange(size) + 0.5) / size
        distance = abs(ndtr(np.sort(values)) - midpoints).max() + 0.5 / size
        if distance > _DISTANCE and kolmogorov(distance * size**0.5) < _LEVEL:
            unlike.append(name)
    if unlike:
        yield Finding(
            f"The model does not follow the distribution of {listing(unlike, 3)}.",
            "The residuals are far from standard normal; compare the fitted and observed values "
            "in the report's checks. Too few states, another family, many tied values, or data "
            "unlike those that were fitted would do this.",
            warning=True,
        )
