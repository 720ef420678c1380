"""Time streams, online EM and end states, each beside the nearest thing that a peer offers.

python benchmarks/streams.py
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from measuring import fastest, figure, silence, table, timed
from problems import Problem, drawn, plain

import emlab as em
from emlab import referee
from emlab.backends.pomegranate import Pomegranate
from emlab.family import draw_of, families
from emlab.models.perturbing import perturbed

STREAMED_ROWS, PEER_ROWS = 6000, 100
LEARNT_ROWS, BATCH_ROWS = 200_000, 1000
UPDATES = 4

MOVEMENT = [{"emission": "gamma", "zero_mass": True}, "von_mises"]
WIDER: dict[str, tuple[str, int, dict[str, Any]]] = {
    "gamma with zeros, and von Mises": ("independent", 2, {"parts": MOVEMENT}),
    "inflated, 3 columns": ("inflated", 3, {}),
    "multinomial, 20 symbols": ("multinomial", 20, {"n_trials": 50}),
}


def _streamed_problems() -> Iterator[tuple[str, Problem]]:
    yield from ((family, plain(family, STREAMED_ROWS)) for family in families())
    for name, (family, width, options) in WIDER.items():
        rng = np.random.default_rng(5000)
        emission = draw_of(family, rng, 3, width, 3.0, options=options)
        yield name, drawn(5000, emission, "sticky", [STREAMED_ROWS], rng)


def _microseconds_a_row(step: Callable[[Any], object], rows: np.ndarray) -> float:
    """The median of five runs of new rows, after one that is not timed."""

    def run(part: np.ndarray) -> None:
        for row in part:
            step(row)

    times = [timed(partial(run, part))[0] / len(part) for part in np.array_split(rows, 6)]
    return 1e6 * float(np.median(times[1:]))


def _hmmlearn_step(model: Any) -> Callable[[Any], object] | None:
    """It has no stream, so each row is a sequence that starts from the last one's prediction."""
    try:
        peer = em.to_hmmlearn(model, implementation="scaling")
    except ValueError:
        return None

    def step(row: np.ndarray) -> None:
        peer.startprob_ = peer.predict_proba(row[None])[0] @ peer.transmat_

    return step


def streamed() -> Iterator[list[str]]:
    for name, problem in _streamed_problems():
        ours = _microseconds_a_row(problem.truth.stream().update, problem.rows)
        cells = [name, str(problem.rows.shape[1]), figure(ours)]
        if (step := _hmmlearn_step(problem.truth)) is None:
            yield [*cells, "–", "–"]
        else:
            peer = _microseconds_a_row(step, problem.rows[:PEER_ROWS])
            yield [*cells, figure(peer), f"{figure(peer / ours)}×"]


def _one_pass(start: Any, x: np.ndarray) -> Any:
    learner = em.OnlineEM(start)
    for begin in range(0, len(x), BATCH_ROWS):
        learner.update(x[begin : begin + BATCH_ROWS], continues=True)
    return learner.model


def learnt() -> Iterator[list[str]]:
    """Both begin at the perturbed truth. A negative gap means that one pass ended higher."""
    for family, problem in ((name, plain(name, LEARNT_ROWS)) for name in families()):
        if problem.truth.emission.regression_of:
            continue
        start, x = perturbed(problem.truth, np.random.default_rng(5000), 0.5), problem.x
        batch_fit = partial(em.run_em, start, tol=0.01, accelerate=True)
        _one_pass(start, x[:10_000]), batch_fit(x[:10_000])  # They load their kernels.
        online_time, model = timed(partial(_one_pass, start, x))
        batch_time, fit = timed(partial(batch_fit, x))
        gap = (fit.log_likelihood - model.log_likelihood(x)) / len(x)
        yield [family, f"{gap:.6f}", figure(1e3 * online_time), figure(1e3 * batch_time)]


def ended() -> Iterator[list[str]]:
    """pomegranate's own update, untouched. The error is the largest in any parameter."""
    emission = plain("gaussian", 1, covariance_type="diag").truth.emission
    moves = np.array([[0.8, 0.2, 0.0], [0.0, 0.8, 0.15], [0.1, 0.0, 0.7]])
    # No sequence can end at its first step, since pomegranate's DenseHMM raises on such a one.
    model = em.HMM([1, 0, 0], moves, emission, ends=[0.0, 0.05, 0.2])
    x, _, lengths = model.sample_sequences(2000, seed=5000, max_length=30)
    exact = model
    for _ in range(UPDATES):
        exact = exact.with_parameters(referee.em_step(exact, x, lengths))

    def row(name: str, seconds: float, found: Any) -> list[str]:
        blocks = exact.parameters().items()
        error = max(abs(found.parameters()[key] - block).max() for key, block in blocks)
        return [name, figure(1e3 * seconds / UPDATES), f"{error:.0e}"]

    ours = partial(em.run_em, model, x, lengths, UPDATES, None)
    found = ours().model
    yield row("emlab", fastest(ours), found)
    peers = {
        "pomegranate DenseHMM": Pomegranate(),
        "pomegranate DenseHMM, float32": Pomegranate(dtype="float32"),
        "pomegranate SparseHMM, float32": Pomegranate(dtype="float32", sparse=True),
    }
    for name, peer in peers.items():
        call = peer.prepare("em", model, x, lengths, UPDATES)
        with peer.threads(em.get_threads()):
            runs = [call.timed() for _ in range(2)]
        yield row(name, min(seconds for seconds, _ in runs), call.read(runs[-1][1]))


def main() -> None:
    silence()
    header = ["Family", "Columns", "emlab, µs", "hmmlearn, µs", "Speed-up"]
    table("One streamed row, 3 states", header, streamed())
    header = ["Family", "Gap, nats a row", "One pass, ms", "Batch fit, ms"]
    table(f"Online EM, {LEARNT_ROWS:,} rows in batches of {BATCH_ROWS:,}", header, learnt())
    title = f"An EM iteration with end states, 2,000 sequences, {em.get_threads()} thread(s)"
    table(title, ["Library", "ms", "Error against the referee"], ended())


if __name__ == "__main__":
    main()
