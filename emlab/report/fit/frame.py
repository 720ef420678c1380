"""What the report on a file says and writes, whether its rows were held or read in chunks."""

from collections.abc import Callable, Sequence
from pathlib import Path

from emlab import __version__
from emlab.analysis.folder import publish
from emlab.analysis.saved import NamedModel
from emlab.analysis.source import Source
from emlab.compute.arrays import Ints
from emlab.family import Emission
from emlab.family.layers import innermost, layers_of
from emlab.models import Model
from emlab.report.page.document import Document, Finding, Section
from emlab.report.page.html import render_html
from emlab.report.page.text import count, listing

_SPELT = {
    "bernoulli": "Bernoulli",
    "gaussian": "Gaussian",
    "log_normal": "log-normal",
    "poisson": "Poisson",
    "student_t": "Student t",
    "von_mises": "von Mises",
}

# The report, the names of the files written, and where earlier ones were put.
Written = tuple[Document, list[str], Path | None]


def write_results(
    out: Path, document: Document, fitted: NamedModel | None, write_states: Callable[[Path], object]
) -> Written:
    """A model that was only applied is not `fitted`, and is not written again."""
    writers: dict[str, Callable[[Path], object]] = {
        **({"model.json": fitted.save} if fitted else {}),
        "states.csv": write_states,
        "report.html": lambda path: path.write_text(render_html(document), "utf-8", "replace"),
    }
    return document, list(writers), publish(out, writers)


def document_of(
    title: str, model: Model, is_fitted: bool, lengths: Ints, sections: Sequence[Section]
) -> Document:
    """The sections that have anything in them, under a heading that says what the model is."""
    kind = "hidden Markov model" if model.is_chain else "mixture"
    sizes = [count(lengths.sum(), "row")]
    if model.is_chain or len(lengths) > 1:
        sizes.append(count(len(lengths), "sequence"))
    return Document(
        title,
        f"A {'fitted' if is_fitted else 'saved'} {kind} with {count(model.n_states, 'state')} "
        f"and {_families(model.emission)} emissions.",
        [*sizes, f"emlab {__version__}"],
        [section for section in sections if section.elements],
    )


def _families(emission: Emission) -> str:
    """Those of the columns, in words."""
    names = []
    for column, own in enumerate(innermost(emission)):
        family = own.regression_of or own.name
        name = _SPELT.get(family, family.replace("_", " ")) + " regression" * bool(own.designs)
        is_mixed = any(layer.name == "mixture" for layer, _ in layers_of(emission, column))
        names.append(name + " mixture" * is_mixed)
    return listing(dict.fromkeys(names))


def taken_over(source: Source) -> list[Finding]:
    """The options that `emlab apply` took from the fit."""
    if not source.taken_over:
        return []
    return [Finding("The file was read as in the fit,", f"with {listing(source.taken_over)}.")]


def roles(source: Source) -> list[str]:
    """A sentence for each column that is not observed but has a role."""
    named = {"Sequences": source.sequence, "Time": source.time, "Known states": source.known}
    return [f"{role}: {name}." for role, name in named.items() if name]


def about_files(model: Model, is_fitted: bool) -> list[str]:
    """How model.json and states.csv relate to the report."""
    if not model.is_chain:
        return ["In states.csv, the state is the row's most probable one."]
    items = [
        "In states.csv, the state is that of the most probable path (Viterbi), and each "
        "probability is given the whole sequence. The two can disagree on an uncertain row."
    ]
    if is_fitted:
        items.append(
            "The estimates and the log-likelihood are those at the maximum. Where a few first rows "
            "decided the start, model.json and states.csv use a less extreme one that suits new "
            "sequences, so emlab apply gives this file a slightly lower log-likelihood."
        )
    return items
