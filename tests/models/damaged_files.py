"""Model files of every kind, damaged at random, and all that a user might then do with one."""

import copy
import json

import numpy as np
import pandas as pd

import emlab as em
from emlab.data.design import Design

_RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": _RNG.uniform(0.1, 0.9, 40).round(3),
        "n": _RNG.integers(0, 3, 40),
        "m": _RNG.integers(0, 2, 40),
        "x": np.linspace(-1, 1, 40).round(3),
        "site": ["a", "b"] * 20,
    }
)
MOVES = [[0.9, 0.1], [0.2, 0.8]]
ODD = [None, True, 0, -1, 2, 0.5, 1e-320, 1e308, -1e308, 10**9, 10**400, np.nan, np.inf, "", "x"]
ODD += ["~ x", "gaussian", "mixture", [], {}, [[]], [None], [{}], ["a", "a"], [0, 0], {"a": 1}]


def models():
    """By name: one with each family, kind of chain and kind of term."""
    bell, counts = em.Gaussian([0.3, 0.7], [0.1, 0.2]), em.Poisson([1.0, 2.0])
    skewed, pair = em.Gamma([1, 2], [2, 3]), [[0.4, 0.6], [0.3, 0.7]]
    plain = {
        "gaussian": (bell, "y"),
        "student_t": (em.StudentT([0.3, 0.7], [0.1, 0.2], [4, 9]), "y"),
        "beta": (em.Beta([1, 2], [2, 1]), "y"),
        "log_normal": (em.LogNormal([0, 1], [1, 1]), "y"),
        "von_mises": (em.VonMises([0, 1], [1, 2]), "y"),
        "negative_binomial": (em.NegativeBinomial([1, 2], [2, 3]), "n"),
        "bernoulli": (em.Bernoulli([0.2, 0.7]), "m"),
        "categorical": (em.Categorical(pair, ["a", "b"]), "site"),
        "multinomial": (em.Multinomial(pair, 2, True), "nm"),
        "independent": (em.Independent([em.Inflated(pair, skewed), counts]), "yn"),
        "mixture": (em.MixtureEmission(pair, em.Poisson([1.0, 2, 3, 4])), "n"),
    }
    found = {
        name: em.HMM([0.5, 0.5], MOVES, emission, ["site"] if own == "site" else list(own))
        for name, (emission, own) in plain.items()
    }
    found["ends"] = em.HMM([0.5, 0.5], [[0.8, 0.1], [0.1, 0.8]], bell, ["y"], ends=[0.1, 0.1])

    def terms(formula):
        design = Design.of(formula, FRAME)
        return design, np.outer([0, 0.1], np.ones(len(design.terms)))

    design, rows = terms("~ scale(x) * site")
    moves = em.Logit(design, [rows, rows[::-1]])
    found["transition"] = em.HMM(em.Logit(*terms("~ x")), moves, bell, ["y"])
    found["membership"] = em.Mixture(em.Logit(*terms("~ bs(x, df=4) + C(m, Sum)")), counts, ["n"])
    design, rows = terms("~ poly(x, 2)")
    regressions = {
        "lags": (em.GaussianRegression(design, np.c_[rows, [0.5, 0.5]], [1, 1], lags=1), "y"),
        "exposure": (em.PoissonRegression(*terms("~ cr(x, df=3)"), exposure="y"), "n"),
        "symbols": (em.CategoricalRegression("~ x", [[[0, 0], [1, 1]]] * 2, ["a", "b"]), "site"),
    }
    for name, (emission, column) in regressions.items():
        found[name] = em.HMM([0.5, 0.5], MOVES, emission, [column])
    return found


def documents(path):
    """What those models, and some posteriors, save."""
    saved = models()
    for family, column in ("gaussian", "y"), ("poisson", "n"), ("categorical", "site"):
        fit = em.fit_hmm(FRAME[[column]], 2, family, method="variational", n_starts=1)
        saved[f"{family} posterior"] = fit.posterior
    found = {}
    for name, own in saved.items():
        own.save(path)
        found[name] = json.loads(path.read_text())
    found["gaussian"] |= {"states": ["p", "q"], "reading": {"sequence": "site", "missing": ["-9"]}}
    return found


def _places(node):
    """Every (container, key) in a tree."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def damaged(document, rng):
    """A copy with one entry dropped, repeated, wrapped, swapped for another or made odd."""
    document = copy.deepcopy(document)
    places = list(_places(document))[2:]  # Not the format or the version.
    # There are far more numbers than named entries, which should get their share.
    named = [place for place in places if isinstance(place[0], dict)]
    node, key = rng.choice(rng.choice([places, named]))
    other, other_key = rng.choice(places)
    match rng.choice(["drop", "repeat", "wrap", "swap", "odd", "odd", "odd"]):
        case "drop":
            del node[key]
        case "repeat" if isinstance(node[key], list | str):
            node[key] *= rng.choice([2, 50])
        case "wrap":
            for _ in range(rng.choice([1, 70])):
                node[key] = [node[key]]
        case "swap":
            node[key] = copy.deepcopy(other[other_key])
        case _:
            node[key] = rng.choice(ODD)
    return document


def use(path, document):
    """Load the file, then score, decode and draw with it. Return the log-likelihood."""
    model = em.load_model(path)
    if "posterior" in document:
        posterior = em.load_posterior(path)
        repr(posterior), posterior.sample(1, seed=0)
    columns = [name for name in model.columns or () if name in FRAME] or "y"
    repr(model), model.to_dict()
    score = model.log_likelihood(data := em.Data(FRAME, columns=columns))
    assert np.isfinite(model.posterior(data).to_numpy()).all()
    model.decode(data)
    if getattr(model, "ends", None) is None:
        model.sample(len(FRAME), 0, FRAME if model.designs else None)
    return score
