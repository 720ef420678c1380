"""How often the fits reach the best known likelihood, and how they do on held-out data."""

import math
from dataclasses import replace

from emlab.report.page.document import Element, Paragraph, Section
from emlab.report.page.text import MISSING, percent_plus_minus, plus_minus
from emlab.report.study.analysis import Analysis
from emlab.report.study.charts import Point, Scale, percent_tick, with_error
from emlab.report.study.comparison import Quantity, compare
from emlab.report.study.data import objective_of
from emlab.report.study.optima import meaning_of_best
from emlab.report.study.tables import scenario_table
from emlab.study.statistics import wilson_interval

_REACHED = Quantity(
    "reached",
    "Reaching the best known",
    "The share of attempted fits, failures included, with Wilson's 95% interval.",
    Scale("reached the best", format=percent_tick, share=True),
    lambda p: Point(p.reached.value, *wilson_interval(p.reached.value, p.attempted)),
)
_EXCESS = Quantity(
    "heldout-excess",
    "Held-out likelihood",
    "The fit's log-likelihood on fresh data less the true model's: 0 is as good as the truth. "
    "Mean ± one Monte Carlo standard error.",
    Scale("nats per observation", reference=0),
    lambda p: with_error(p.heldout_excess),
)
_HELDOUT = Quantity(
    "heldout",
    "Held-out likelihood of data with no true model",
    "Mean ± one Monte Carlo standard error; higher is better.",
    Scale("nats per observation"),
    lambda p: Point(math.nan) if p.heldout_excess.draws else with_error(p.heldout),
)


def likelihood(analysis: Analysis) -> Section:
    performances = analysis.performances
    if not performances:
        return Section("Likelihood", [])
    everywhere = all(p.reached.value == 1 for p in performances)
    # Where every fit has the true shape, parameter error has already told this story.
    misspecified = any(p.finished and not p.rmse.draws for p in performances)
    any_collapsed = any(p.collapsed for p in performances)
    fits = analysis.study.fits
    reached = replace(_REACHED, title=f"{_REACHED.title} {objective_of(fits)}")
    introduction = meaning_of_best(analysis.study)
    if everywhere:
        introduction += " No fit here ends further below it."
    elements: list[Element] = [
        Paragraph(introduction),
        *([] if everywhere else compare(analysis, reached)),
        *(compare(analysis, _EXCESS) if misspecified else []),
        *compare(analysis, _HELDOUT),
        scenario_table(
            analysis.study,
            "Training and held-out likelihood",
            performances,
            {
                "Fits": lambda p: f"{p.attempted:,}",
                "Reached the best": lambda p: percent_plus_minus(p.reached),
                "Collapsed": lambda p: f"{p.collapsed:,}" if any_collapsed else MISSING,
                "ELBO": lambda p: plus_minus(p.elbo),
                "States in use": lambda p: plus_minus(p.used_states),
                "Training, less the truth's": lambda p: plus_minus(p.training_excess),
                "Held-out, less the truth's": lambda p: plus_minus(p.heldout_excess),
                "Held-out": lambda p: MISSING if p.heldout_excess.draws else plus_minus(p.heldout),
            },
            _note(analysis),
        ),
    ]
    return Section("Likelihood", elements)


def _note(analysis: Analysis) -> str:
    note = (
        "Log-likelihoods are means over the finished fits, in nats per observation; that on the "
        "training data leaves out collapsed fits."
    )
    if any(p.training_excess.draws for p in analysis.performances):
        note += (
            " If the data come from the truth as it is given, a good fit is a little above it on "
            "its training data and a little below it on fresh data."
        )
    if analysis.study.fits.variational.any():
        note += (
            " A variational fit's are those of its posterior's centre, and its ELBO is a total in "
            "nats. A state is in use if it holds half an expected row."
        )
    return note
