"""What a study keeps of each trial: one row of numbers, and the arrays behind them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Status = Literal[
    "ok",
    "failed",  # the library raised, or returned NaN or parameters that are no model
    "wrong",  # a timed answer that the referee does not confirm
    "timeout",
    "crashed",  # the worker process died
    "out_of_memory",
    "unsupported",  # the library lacks this model or operation
    "unavailable",  # the library is not installed; the message has the remedy
]

# "fit" is a whole fit, judged for recovery and monotonicity. The others are only timed and
# verified, "em" being a fixed number of EM iterations.
Operation = Literal["fit", "em", "log_likelihood", "posterior", "viterbi", "sample"]


@dataclass(frozen=True)
class Labels:
    """Where a trial sits in its study. All of it is known before the trial runs."""

    scenario: str  # the name in the config
    cell: str  # the name and this point of its grid, as in "counts, length=400"
    backend: str  # the name of the variant, which is the library's unless the config gives one
    library: str
    replicate: int
    problem: str  # equal where the data and the fitted shape are, so likelihoods are comparable
    operation: Operation
    mode: Literal["matched", "default"]
    start: str  # "perturbed", "truth", "random", "data", or "own" in default mode
    model: str  # "hmm", "mixture", or the class of the user's own model
    emission: str | None  # the true family; None, like the other facts of the truth, without one
    covariance_type: str | None
    states: int | None
    features: int
    separation: float | None
    band: int | None
    sequences: int
    length: int  # the mean length, if ragged
    ragged: bool
    n_observations: int
    missing: float
    outliers: float
    fit_states: int | None  # None, like `fit_emission`, for the user's own model
    fit_emission: str | None
    fit_covariance_type: str | None
    thread_setting: str  # as the config has it: "1", "all", ...
    # Each further axis, such as `stay`, `tol` or an option of the generator or of the backend. In
    # tables each is a column. A value is a number, a switch or text.
    axes: dict[str, Any] = field(default_factory=dict)

    @property
    def is_variational(self) -> bool:
        return self.axes.get("fit_method") == "variational"


@dataclass(frozen=True)
class Measures:
    """The referee's findings. What was not or could not be measured is None."""

    status: Status
    message: str = ""

    # Totals in nats, from the log-space route. Held-out data is a fresh draw of the same size, or
    # a file's held-out rows given its training rows.
    log_likelihood: float | None = None
    true_log_likelihood: float | None = None
    heldout_log_likelihood: float | None = None
    true_heldout_log_likelihood: float | None = None
    heldout_observations: int | None = None
    search_log_likelihood: float | None = None  # the best from the problem's own search
    collapsed: bool | None = None  # a state sits on one point, so the likelihood means nothing

    # A variational fit is judged by its bound. Its likelihoods and errors are those of its centre.
    elbo: float | None = None
    search_elbo: float | None = None
    used_states: int | None = None  # those that hold at least half an expected row

    # For choosing the number of states: smaller is better. `icl` is `bic` plus twice the entropy
    # of the states given the data.
    n_parameters: int | None = None
    aic: float | None = None
    bic: float | None = None
    icl: float | None = None

    # The config's `metrics`, and the extra values that the backend returned. In tables each is a
    # column under its own name.
    metrics: dict[str, float] = field(default_factory=dict)

    # Root mean square errors after state matching; None if the fitted shape is not the truth's.
    # The overall figures leave out `start`, which longer sequences say no more about.
    # In tables, each block is a column: error_transition, supervised_error_rates, ...
    parameter_error: float | None = None
    supervised_error: float | None = None
    block_errors: dict[str, float] = field(default_factory=dict)
    supervised_block_errors: dict[str, float] = field(default_factory=dict)
    accuracy: float | None = None  # share of states that Viterbi gets right with the estimate
    true_accuracy: float | None = None  # and with the true parameters

    monotone: bool | None = None  # None without a trace, if not EM, or if it failed before a fall
    n_falls: int | None = None  # a step to NaN is a failure and not a fall
    largest_fall: float | None = None  # nats, 0 if no step falls beyond the tolerance
    fall_tolerance: float | None = None
    min_q_gain: float | None = None  # negative: some step was not an EM step
    max_q_shortfall: float | None = None  # positive: some step stopped short of Q's maximum
    closed_form: bool | None = None  # whether Q's maximum has one; only for models with formulas
    score_error: float | None = None  # largest |the library's own trace - the referee's|

    coverage: float | None = None  # share of the 95% intervals that hold the truth
    n_intervals: int | None = None
    cramer_rao: float | None = None  # the bound on parameter_error's root mean square

    n_iter: int | None = None
    converged: bool | None = None
    # "converged", "max_iter", or "decreased" if a library's own rule took a fall for convergence
    stop_reason: str | None = None
    capped: bool | None = None  # it stopped at the iteration cap before it had levelled off
    precision: str | None = None  # "float64" or "float32"

    seconds: float | None = None  # the fit, or the median call of a timed operation
    seconds_per_iteration: float | None = None  # for "em", and for "fit" in matched mode
    repeats: int | None = None
    warmup_seconds: float | None = None  # the untimed first call, with any compilation
    import_seconds: float | None = None  # only in a worker's first trial with this library
    peak_memory: int | None = None  # bytes added to the resident set, if the config asks
    answer_error: float | None = None  # a timed answer's relative distance from the referee's
    threads: int | None = None
    device: str | None = None  # "cpu", or the accelerator that the library chose
    library_version: str | None = None
    machine: str | None = None


BLOCK_PREFIXES = {"block_errors": "error_", "supervised_block_errors": "supervised_error_"}
BUILT_IN_COLUMNS = frozenset({"key", *(f.name for f in fields(Labels) + fields(Measures))})


def check_column_names(names: Iterable[str], what: str, taken: Iterable[str] = ()) -> None:
    """Refuse a name for a user's axis or measure that a built-in column, or one of `taken`, has."""
    used = {*BUILT_IN_COLUMNS, *taken}
    for name in names:
        if name in used:
            raise ValueError(
                f"{what} {name!r} has the name of another column of the results. Rename it."
            )
        used.add(name)


@dataclass(frozen=True)
class Details:
    """The arrays behind a row, as plain lists. Those that do not apply are empty."""

    trace: list[float] = field(default_factory=list)  # the referee's log-likelihoods or ELBOs
    reported_trace: list[float] = field(default_factory=list)  # the library's own
    audit: dict[str, list[float]] = field(default_factory=dict)  # the columns of em.audit
    timings: list[float] = field(default_factory=list)  # seconds, each repeat
    # Columns of equal length: parameter ("transition[0,1]"), block, truth, estimate, supervised
    # and, if the config asks for intervals, std_error, lower, upper and cramer_rao (a std. dev.).
    estimates: dict[str, list[Any]] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)  # the fitted model's to_dict()


@dataclass(frozen=True)
class Outcome:
    """What running a trial returns."""

    measures: Measures
    details: Details = field(default_factory=Details)


@dataclass(frozen=True)
class BackendInfo:
    """One variant of a library, as a study ran it."""

    name: str
    library: str
    version: str | None  # None if it is not installed
    options: dict[str, Any]
    remedy: str  # how to install it, if it is not
    adjustments: dict[str, list[str]]  # by mode: what the adapter changed
    is_em: bool = True  # False for an estimator that is not held to EM's guarantees


@dataclass(frozen=True)
class StudyInfo:
    """What is needed to describe a stored study and to run it again."""

    title: str
    description: str
    config: dict[str, Any]  # validated, with every default filled in
    config_text: str  # the TOML as written; empty for a study made in Python
    backends: list[BackendInfo]  # in the config's order
    # started (ISO 8601), python, platform, cpu, cores, machine (as in the rows), executor, jobs,
    # and versions: {distribution: version}
    provenance: dict[str, Any]
    n_planned: int  # more than the stored rows if the run was interrupted
    config_folder: str = "."  # where the config's relative paths start, seen from the results
