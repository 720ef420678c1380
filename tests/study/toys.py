"""Small configs, and backends that misbehave in the ways that a study has to survive."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from emlab import referee
from emlab.backends import Backend, Fitted
from emlab.study import problem

COUNTS = {
    "start": [0.5, 0.5],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
    "emission": "poisson",
    "rates": [[2.0], [9.0]],
}


def config(scenario=None, **top):
    """A one-scenario study of the native backend. The arguments add keys or replace them."""
    base = {"name": "counts", "sequences": 4, "length": 30, "truth": COUNTS}
    return {"seed": 1, "backends": ["native"], "scenario": [base | (scenario or {})]} | top


def toy(name, **options):
    return {"name": name, "library": f"tests.study.toys:{name}", "options": options}


class Plain(Backend):
    def em_step(self, model, x, lengths):
        return model.with_parameters(referee.em_step(model, x, lengths))

    def log_likelihood(self, model, x, lengths):
        return referee.log_likelihood(model, x, lengths)


class Inflates(Plain):
    """Overshoots the rates, and overstates its score."""

    def em_step(self, model, x, lengths):
        model = super().em_step(model, x, lengths)
        return model.with_parameters(model.parameters() | {"rates": 2 * model.emission.rates})

    def log_likelihood(self, model, x, lengths):
        return super().log_likelihood(model, x, lengths) + 7.0

    def posterior(self, model, x, lengths):
        return referee.posterior(model, x, lengths)[:, ::-1]

    def viterbi(self, model, x, lengths):
        return np.zeros(len(x), int)

    def sample(self, model, lengths, seed):
        return 3 * model.sample(lengths, seed)[0]


class Stochastic(Backend):
    """Stochastic EM for the Poisson rates: draws each state from its posterior, then averages."""

    def __init__(self, seed: int = 0):
        self.rng, self.calls = np.random.default_rng(seed), 0

    def em_step(self, model, x, lengths):
        self.calls += 1
        gamma = referee.posterior(model, x, lengths)
        drawn = self.rng.multinomial(1, gamma / gamma.sum(axis=1, keepdims=True))
        return model.with_parameters({"rates": drawn.T @ x / drawn.sum(axis=0)[:, None]})


class Swaps(Backend):
    """Returns the true counts model with its states in the other order."""

    def fit(self, template, x, lengths, seed):
        parameters = {name: np.array(v) for name, v in COUNTS.items() if name != "emission"}
        parameters["rates"] += [[0.3], [0.4]]
        return Fitted(template.with_parameters(parameters).permute([1, 0]))


class SlowsTheSearch(Plain):
    """In its worker, the search for the best likelihood outlasts a timeout of 2 s."""

    def load(self):
        problem.search = lambda *arguments: time.sleep(2.5)


class Absent(Plain):
    modules = ("a_library_that_nobody_has",)


@dataclass
class Misbehaves(Plain):
    how: str

    def em_step(self, model, x, lengths):
        print("noise on standard output")
        if self.how == "raises":
            raise RuntimeError("no luck")
        if self.how == "allocates":
            np.empty(2**50)
        if self.how == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)


@dataclass
class Waits(Plain):
    """Signs in to a folder, then holds its trial for as long as a file `hold` is there."""

    folder: str

    def em_step(self, model, x, lengths):
        while Path(self.folder, "hold").exists():
            Path(self.folder, f"{os.getpid()}-{os.getppid()}.pid").touch()
            time.sleep(0.02)
        return super().em_step(model, x, lengths)


class Hoards(Plain):
    def log_likelihood(self, model, x, lengths):
        if len(x) > 20_000:
            np.ones(100_000_000, np.uint8)
        return super().log_likelihood(model, x, lengths)


class Confined(Plain):
    """Reports what its process is allowed, in the message of its failure."""

    def log_likelihood(self, model, x, lengths):
        raise RuntimeError(f"{len(os.sched_getaffinity(0))} {os.environ['OMP_NUM_THREADS']}")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value
