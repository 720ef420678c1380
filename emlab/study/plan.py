"""From a study to its trials, each under a key that covers all that its outcome depends on."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from emlab.backends import Backend
from emlab.backends.programs.watch import watched
from emlab.compute.threads import default_threads
from emlab.importing import search_beside
from emlab.models import Model
from emlab.study.axes import FIT_AXES, backend_axes, column_of, variants_of
from emlab.study.code import code_of_class
from emlab.study.config import FORMULA_AXES, Entry, Scenario, Study
from emlab.study.data import Recording, Simulation
from emlab.study.errors import StudyError
from emlab.study.families import own_classes
from emlab.study.grid import Cell, cells_of, grid_of
from emlab.study.own.functions import Function, code_of_options
from emlab.study.own.generators import is_own_model
from emlab.study.own.metrics import metrics_of
from emlab.study.provenance import fingerprint, versions
from emlab.study.record import Labels
from emlab.study.seeds import digest, seed_of
from emlab.study.sources import formula_axes
from emlab.study.trial import Trial
from emlab.study.validation import located, read_config, suggestion, validate
from emlab.study.variants import Variant

MAX_TRIALS = 1_000_000
MAX_CELLS = 20_000
MAX_VARIANTS = 200  # of one entry of `backends`

Config = Mapping[str, Any] | str | PathLike[str]


@dataclass(frozen=True)
class Contestant:
    variant: Variant
    backend: Backend
    versions: dict[str, str | None]
    code: dict[str, str]
    identity: str
    entry: str  # the name of the config's entry, of which it may be one variant among several
    axes: dict[str, Any]  # its point on that entry's axes, by column
    script: Function | None  # its class, if a script defines it


@dataclass(frozen=True)
class Plan:
    """A study that has passed every check. Its trials are made as they are needed."""

    study: Study
    text: str
    folder: Path  # where a data file's relative path starts
    contestants: list[Contestant]
    cells: list[tuple[Cell, list[Contestant]]]
    metrics: tuple[Function, ...]
    columns: frozenset[str]  # the names of the further axes and of the metrics

    def __len__(self) -> int:
        return self.study.replicates * sum(len(entrants) for _, entrants in self.cells)

    def notes(self) -> list[str]:
        """What a user should hear before the study runs."""
        absent = [c.backend for c in self.contestants if not c.backend.installed()]
        notes = [f"{b.name} is not installed. To install it: {b.remedy()}" for b in absent]
        for cell, _ in self.cells:
            if isinstance(cell.source, Recording):
                notes += [f"{cell.labels['scenario']}: {note}" for note in cell.source.notes]
        return list(dict.fromkeys(notes))

    def thread_counts(self) -> list[int]:
        return sorted({_threads(cell) for cell, _ in self.cells})

    def trials(self, threads: int | None = None) -> Iterator[Trial]:
        """Backends take turns on each dataset, so a drift in the machine's speed hits all alike."""
        for cell, entrants in self.cells:
            if threads in (None, _threads(cell)):
                yield from _trials(self, cell, entrants)


def make_plan(config: Config) -> Plan:
    """Check a config, given as a TOML file's path or as the same tables in a dict."""
    if isinstance(config, Mapping):
        return _plan(validate(Study, config), "", Path())
    study, text = read_config(Path(config))
    search_beside(Path(config), text)
    with located(str(config)):
        return _plan(study, text, Path(config).parent)


def _plan(study: Study, text: str, folder: Path) -> Plan:
    _check_names("backends", [variant.name for variant in study.backends])
    _check_names("scenarios", [scenario.name for scenario in study.scenario])
    grids = []
    for scenario in study.scenario:
        with located(f"scenario {scenario.name!r}"):
            grids.append(grid_of(study, scenario))
    axes = {"stay", *FIT_AXES}
    axes |= {axis for grid in grids if grid.process for axis in grid.process.axes}
    axes |= {axis for grid in grids for axis in formula_axes(grid.scenario)}
    axes |= {f"fit_{axis}" for axis in FORMULA_AXES}
    with located("backends"), watched(study.timeout):
        contestants = [c for entry in study.backends for c in _contestants(entry, folder, axes)]
    _check_names("backends", [contestant.variant.name for contestant in contestants])
    axes |= {axis for contestant in contestants for axis in contestant.axes}
    with located("metrics"):
        metrics = metrics_of(study.metrics, axes)

    contests = []
    for grid in grids:
        with located(f"scenario {grid.scenario.name!r}"):
            contests.append((grid, _entrants(grid.scenario, contestants)))
    n_cells = sum(grid.size for grid in grids)
    n_trials = study.replicates * sum(grid.size * len(entrants) for grid, entrants in contests)
    if n_trials > MAX_TRIALS or n_cells > MAX_CELLS:
        raise StudyError(
            f"the study has {n_trials:,} trials at {n_cells:,} grid points; the limits are "
            f"{MAX_TRIALS:,} and {MAX_CELLS:,}. Lower `replicates`, or shorten an axis."
        )

    cells = []
    for grid, entrants in contests:
        with located(f"scenario {grid.scenario.name!r}"):
            cells += [(cell, entrants) for cell in cells_of(grid, study.seed, folder)]
    columns = frozenset(axes | {metric.name for metric in metrics})
    return Plan(study, text, folder, contestants, cells, metrics, columns)


def _check_names(what: str, names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise StudyError(f"{count} {what} are named {name!r}. Give each a `name` of its own.")


def _contestants(entry: Entry, folder: Path, taken: set[str]) -> Iterator[Contestant]:
    """One for each point of the entry's axes. `taken` has the names of the other axes."""
    axes = backend_axes(entry)
    if (count := math.prod(map(len, axes.values()))) > MAX_VARIANTS:
        raise StudyError(f"{entry.name} has {count:,} variants; the limit is {MAX_VARIANTS}.")
    fingerprints: dict[Any, dict[str, str]] = {}  # Variants of a class share their code.
    for written, point in variants_of(entry, axes):
        variant = written.seen_from(folder)
        backend = variant.backend()
        if (loads := (variant.origin, *backend.modules)) not in fingerprints:
            fingerprints[loads] = fingerprint(variant.library, backend)
        used, code = versions(backend), fingerprints[loads]
        in_script = variant.library.startswith("__main__:")
        script = Function.of(type(backend), "backend") if in_script else None
        identity = digest(
            variant.model_dump(exclude={"folder", "options"}),  # a project may move
            code_of_options(variant.options),
            used,
            code,
            script and script.code,
        )
        columns = {column_of(o, "backend", taken): v for o, v in point.items() if v is not None}
        yield Contestant(variant, backend, used, code, identity, entry.name, columns, script)


def _entrants(scenario: Scenario, contestants: list[Contestant]) -> list[Contestant]:
    names = list(dict.fromkeys(contestant.entry for contestant in contestants))
    for name in scenario.backends or []:
        if name not in names:
            raise StudyError(
                f"backends: {name!r} is not among the study's `backends`. {suggestion(name, names)}"
            )
    return [c for c in contestants if c.entry in (scenario.backends or names)]


def _threads(cell: Cell) -> int:
    setting = cell.labels["thread_setting"]
    return default_threads() if setting == "all" else int(setting)


def _trials(plan: Plan, cell: Cell, entrants: list[Contestant]) -> Iterator[Trial]:
    source, labels, threads = cell.source, cell.labels, _threads(cell)
    shape = [labels["model"], labels["fit_states"], labels["fit_emission"], cell.fit_options]
    question = digest(cell.origin.recipe, shape, cell.settings.stationary)
    if cell.most_lags or cell.settings.structure:
        question = digest(question, cell.most_lags, cell.settings.structure)
    if cell.is_variational:  # Its fits are held against the best bound, not the best likelihood.
        question = digest(question, "variational")
    # A problem is named after how its truth was made. The numbers themselves go into the key.
    truth = cell.origin.truth.to_dict() if isinstance(cell.origin.truth, Model) else {}
    base, generator = {}, None
    if isinstance(source, Simulation):
        base, generator = source.truth.to_dict() if source.truth else {}, source.generator
    families = own_classes(base, truth, {"emission": labels["fit_emission"]}, cell.fit_options)
    metrics = () if cell.timing else plan.metrics
    # The name of a cell and the other values on an axis are left out: they change as a grid grows.
    method = digest(
        {name: value for name, value in labels.items() if name not in ("cell", "axes")},
        cell.fit.model_dump(include={"audit", "intervals", "search"}),
        vars(cell.settings) if labels["mode"] == "matched" else None,
        cell.timing and cell.timing.model_dump(exclude={"operations"}),
        threads,
        base,
        generator and generator.code,
        sorted([metric.name, metric.code] for metric in metrics),
        *map(code_of_class, families),
    )
    for replicate in range(plan.study.replicates):
        problem = digest(question, replicate) if isinstance(source, Simulation) else question
        seed = seed_of(plan.study.seed, source.name, "start", replicate)
        for entrant in entrants:
            yield Trial(
                key=digest(problem, method, seed, replicate, entrant.identity),
                labels=Labels(
                    backend=entrant.variant.name,
                    library=entrant.backend.name,
                    replicate=replicate,
                    problem=problem,
                    **labels | {"axes": labels["axes"] | entrant.axes},
                ),
                source=source,
                fit=cell.fit,
                fit_options=cell.fit_options,
                well_specified=cell.well_specified,
                lags=cell.lags,
                most_lags=cell.most_lags,
                timing=cell.timing,
                settings=replace(cell.settings, seed=seed),
                metrics=metrics,
                columns=plan.columns,
                variant=entrant.variant,
                versions=entrant.versions,
                code=entrant.code,
                families=families,
                script=entrant.script,
                own_model=is_own_model(cell.origin.truth),
                threads=threads,
                timeout=plan.study.timeout,
            )
