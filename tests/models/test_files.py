import contextlib
import copy
import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest

import emlab as em
from tests.examples import FAMILIES, random_model
from tests.models import damaged_files


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("structure", ["dense", "tiny", "mixture"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_fitted_model_comes_back_exactly(file, family, structure):
    start = random_model(0, family, 5, 3, structure)
    x, _ = start.sample(200, seed=0)
    model = em.run_em(start, x, max_iter=6, accelerate=True).model
    model.save(file)
    for loaded in (em.load_model(str(file)), pickle.loads(pickle.dumps(model))):
        assert type(loaded) is type(model)
        assert loaded.to_dict() == model.to_dict()
        assert loaded == model != start
        assert loaded.log_likelihood(x) == model.log_likelihood(x)
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    "labels", [["é", "日本", '"'], [10, -3, 7], [0.5, 1.5, 2.5], [True, False]]
)
def test_labels_come_back_with_their_type(file, labels):
    model = em.fit_mixture(pd.Categorical(labels * 3, labels), 1, "categorical").model
    model.save(file)
    loaded = em.load_model(file).emission.labels
    assert [(type(label), label) for label in loaded] == [(type(label), label) for label in labels]


def test_a_file_saved_again_by_an_editor_reads_the_same(file):
    (model := random_model(0)).save(file)
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert em.load_model(file) == model


def edited(document, **changes):
    return json.dumps(document | {"model": document["model"] | changes})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _: "", "not JSON"),
        (lambda d: json.dumps(d)[:-9], "not JSON"),
        (lambda _: "[1, 2]", "not an emlab model"),
        (lambda d: json.dumps(d | {"version": 2}), "version 2.*upgrade"),
        (lambda d: json.dumps(d | {"model": None}), "model"),
        (lambda d: edited(d, start=[0.5, 0.5, 0.5]), "start sums to 1.5"),
        (lambda d: edited(d, emission="weibull"), "emission is 'weibull'"),
        (lambda d: edited(d, colour="red"), "colour"),
        (lambda d: edited(d, means=[[np.nan] * 2] * 3), r"means\[0, 0\]"),
        (lambda d: edited(d, means=[[10**400] * 2] * 3), "means"),
    ],
)
def test_a_damaged_file_is_refused_by_name(file, damage, message):
    random_model(0).save(file)
    file.write_text(damage(json.loads(file.read_text())))
    with pytest.raises(ValueError, match=rf"model\.json.*{message}"):
        em.load_model(file)


def test_saving_into_a_missing_folder_names_the_file_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent(.model\.json)?'"):
        random_model(0).save(tmp_path / "absent" / "model.json")


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    return damaged_files.documents(tmp_path_factory.mktemp("models") / "model.json")


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("beta", "model", 1.5, "no table of entries"),
        ("beta", "model.emission", "beta" * 500, r"emission is '[a-z]{56}\.\.\.;"),
        ("membership", "model.weights.formula.sizes", "~ x", "each term needs a positive size"),
        ("lags", "model.design.learned.poly(x, 2).norms2", ["a"], "entries are damaged"),
        ("exposure", "model.design.learned.cr(x, df=3).constraints", [None], "are damaged"),
        ("exposure", "model.design.learned.cr(x, df=3).knots", [0.0, 1.0], "are damaged"),
        ("transition", "model.transition.formula.learned.scale(x).center", [0, 1], "are damaged"),
        ("symbols", "model.coefficients", [0.0, 1.0], r"\(2,\); give it shape \(states, 2\)"),
        ("lags", "model.coefficients", [1.0, 2.0, 3.0, 4.0], r"give it shape \(states, 4\)"),
        ("multinomial", "model.n_trials", 10**400, r"n_trials is 10{56}\.\.\.; give one whole"),
        ("categorical", "model.labels", 3, "labels must be a list of 2 values"),
        ("von_mises", "model.concentrations", [1e308, 1], r"\[0, 0\] is 1e\+308; .* 1e\+305 in"),
        ("gaussian", "model.start", [1e308, 1e308], r"start\[0\] is 1e\+308"),
        ("student_t", "model.dof", [3, 1e-320], r"dof\[1\] is .*at least 1e-305"),
        ("log_normal", "model.log_sds", [1, 1e200], r"from 1e-150 to 1e\+150"),
        ("gaussian posterior", "posterior.covariances", [[[7.0]]], "covariances needs weights"),
        ("poisson posterior", "posterior.rates", [[1.0]] * 5, "rates needs weights"),
    ],
)
def test_damage_is_told_in_emlabs_own_words(file, documents, name, path, value, message):
    document = node = copy.deepcopy(documents[name])
    *outer, last = path.split(".")
    for key in outer:
        node = node[key]
    node[last] = value
    file.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"model\.json.*{message}"):
        damaged_files.use(file, document)


@pytest.mark.parametrize(
    "emission",
    [em.Poisson([1e19]), em.NegativeBinomial([1e30], [0.5]), em.PoissonRegression("~ 1", [[99]])],
    ids=lambda emission: emission.name,
)
def test_a_count_too_large_to_draw_is_refused(emission):
    with pytest.raises(ValueError, match=r"a count with a mean of .* cannot be drawn"):
        em.Mixture([1.0], emission).sample(3, seed=0)


def test_a_log_likelihood_that_overflows_leaves_the_posterior_right():
    model, x = em.Mixture([0.5, 0.5], em.Poisson([1e305, 9e304])), np.ones(4000)
    assert model.log_likelihood(x) == -np.inf
    assert (model.posterior(x) == [0, 1]).all()


def test_a_model_with_an_infinite_mean_can_be_shown():
    assert "inf" in repr(em.LogNormal([1000.0, 0.0], [1.0, 1.0])).split()


def test_a_file_damaged_at_random_gives_a_result_or_a_message(file, documents):
    rng, scores = random.Random(0), []
    for whole in [*documents.values()] * 25:
        file.write_text(json.dumps(document := damaged_files.damaged(whole, rng)))
        with contextlib.suppress(ValueError):
            scores.append(damaged_files.use(file, document))
    assert 10 < len(scores) < 200
    assert (np.array(scores) < np.inf).all()
