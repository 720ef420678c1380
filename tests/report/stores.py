"""Results folders with chosen numbers, so that a test knows what its report has to say."""

from dataclasses import fields

import numpy as np

from emlab.study.record import BackendInfo, Details, Labels, Measures, Outcome, StudyInfo
from emlab.study.store import open_store

HOSTILE = '=1+1 <script>alert(1)</script> | [x](y) *$\\frac$* [/bold] \x1b[2J "λ"'

_LABELS = {
    "operation": "fit",
    "mode": "matched",
    "start": "perturbed",
    "model": "hmm",
    "emission": "poisson",
    "covariance_type": None,
    "states": 2,
    "features": 1,
    "separation": None,
    "band": None,
    "sequences": 1,
    "length": 5000,
    "ragged": False,
    "n_observations": 5000,
    "missing": 0.0,
    "outliers": 0.0,
    "fit_states": 2,
    "fit_emission": "poisson",
    "fit_covariance_type": None,
    "thread_setting": "1",
}


def trial(backend, replicate=0, scenario="counts", point="", **values):
    """`values` are fields of Labels, Measures or Details. `point` is like ", length=100"."""
    cell = scenario + point
    library = backend.split()[0]
    names = {"scenario": scenario, "cell": cell, "backend": backend, "library": library}
    defaults = {"replicate": replicate, "problem": f"{cell} {replicate}", "status": "ok"}
    return _LABELS | names | defaults | {"threads": 1, "machine": "a machine"} | values


def fit(backend, replicate=0, error=0.1, log_likelihood=-100.0, **values):
    """A finished fit, whose trace and estimates agree with its row."""
    trace = np.array(values.pop("trace", log_likelihood - np.array([30, 3, 0.5, 0])))
    gain = np.diff(trace)
    row = {
        "log_likelihood": log_likelihood,
        "true_log_likelihood": -105.0,
        "search_log_likelihood": -105.0,
        "collapsed": False,
        "parameter_error": error,
        "supervised_error": 0.05,
        "block_errors": {"rates": error},
        "monotone": bool((gain >= 0).all()),
        "n_falls": int((gain < 0).sum()),
        "largest_fall": max(0.0, -gain.min()),
        "fall_tolerance": 1e-9,
        "min_q_gain": 0.75 * gain.min(),
        "n_iter": len(gain),
        "converged": True,
        "stop_reason": "converged",
        "seconds": 0.3,
        "seconds_per_iteration": 0.3 / len(gain),
        "trace": trace.tolist(),
        "audit": {"gain": list(gain), "q_gain": list(0.75 * gain), "kl": list(0.25 * gain)},
        "estimates": {
            "parameter": ["rates[0,0]", "rates[1,0]"],
            "block": ["rates", "rates"],
            "truth": [2.0, 6.0],
            "estimate": [2.0 + error, 6.0 - error],
        },
    }
    return trial(backend, replicate, **row | values)


def timed(backend, shape, seconds, operation="em", threads="1", **values):
    """A verified timing. An EM call is two iterations of `seconds` each."""
    call = seconds * (2 if operation == "em" else 1)
    row = {
        "point": f", operation={operation}, threads={threads}",
        "operation": operation,
        "thread_setting": threads,
        "threads": 1 if threads == "1" else 2,
        "seconds": call,
        "seconds_per_iteration": seconds if operation == "em" else None,
        "timings": [0.99 * call, call, 1.01 * call],
    }
    return trial(backend, scenario=shape, **row | values)


def store(folder, trials, version="1.0", **info):
    def part(kind, row):
        return kind(**{f.name: row[f.name] for f in fields(kind) if f.name in row})

    libraries = {row["backend"]: row["library"] for row in trials}
    backends = [BackendInfo(n, library, version, {}, "", {}) for n, library in libraries.items()]
    described = {
        "title": "A study",
        "description": "",
        "config": {"seed": 1},
        "config_text": "seed = 1\n",
        "backends": backends,
        "provenance": {},
        "n_planned": len(trials),
    }
    with open_store(folder) as stored:
        stored._db.execute("PRAGMA synchronous = OFF")
        plan = [(str(i), part(Labels, row)) for i, row in enumerate(trials)]
        stored.begin(StudyInfo(**described | info), plan)
        for (key, labels), row in zip(plan, trials, strict=True):
            stored.add(key, labels, Outcome(part(Measures, row), part(Details, row)))
    return folder
