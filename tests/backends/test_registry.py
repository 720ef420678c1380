import subprocess
import sys

import numpy as np
import pytest

import emlab as em
from emlab.backends import Backend, backend_names, get_backend

MODEL = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Poisson([[1.0], [4.0]]))
X, LENGTHS = np.array([[0], [3], [5]]), np.array([3])


class Halver(Backend):
    families = ("poisson", "gaussian/diag")

    def __init__(self, factor: float = 0.5):
        self.factor = factor

    def em_step(self, model, x, lengths):
        return model.with_parameters({"rates": model.emission.rates * self.factor})


class Absent(Backend):
    package = "absent-library"
    modules = ("absent_library.hmm",)


def test_the_bundled_backends_are_found_with_native_first():
    first, *others = backend_names()
    assert first == "native"
    assert others == sorted(set(others))
    assert {"deeptime", "dynamax", "hmmlearn", "pomegranate", "scikit-learn"} <= set(others)


def test_describing_backends_imports_no_library():
    script = (
        "import sys; from emlab.backends import *\n"
        "for b in map(get_backend, backend_names()): b.version(), b.adjustments()\n"
        "print({'torch', 'jax', 'deeptime', 'hmmlearn', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_one_method_gives_a_loop_and_a_trace():
    backend = get_backend(f"{__name__}:Halver", {"factor": 0.25})
    assert (backend.name, backend.operations) == ("Halver", ("em",))
    call = backend.prepare("em", MODEL, X, LENGTHS, n_iter=2)
    for _ in range(2):
        assert call.answer().emission.rates.tolist() == [[1 / 16], [4 / 16]]
    steps = backend.trace(MODEL, X, LENGTHS, 2)
    assert [step.model.emission.rates[1, 0] for step in steps] == [1.0, 0.25]


def test_a_backend_declines_with_a_reason():
    full = MODEL.evolve(emission=em.Gaussian([[0.0], [1.0]], [[[1.0]], [[1.0]]]))
    assert Halver().declines("em", MODEL, X, LENGTHS) is None
    assert "viterbi" in Halver().declines("viterbi", MODEL)
    assert "no gaussian/full emission" in Halver().declines("em", full)
    assert "missing values" in Halver().declines("em", MODEL, X * np.nan, LENGTHS)
    assert "no HMMs" in get_backend("scikit-learn").declines("em", full)
    assert "equal length" in get_backend("dynamax").declines("em", MODEL, X, np.array([1, 2]))


def test_a_tuple_without_its_comma_is_refused():
    with pytest.raises(ValueError, match=r"families must be a tuple: write \('poisson',\)"):
        type("Mine", (Backend,), {"families": "poisson"})


def test_a_missing_library_has_a_remedy():
    backend = Absent()
    assert (backend.installed(), backend.version()) == (False, None)
    assert backend.remedy() == "pip install absent-library"


def test_an_entry_point_names_a_backend(tmp_path, monkeypatch):
    info = tmp_path / "halver-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: halver\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[emlab.backends]\nhalver = {__name__}:Halver\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "halver" in backend_names()
    assert isinstance(get_backend("halver"), Halver)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hmlearn", {}, "Did you mean 'hmmlearn'"),
        ("no_such_module:Mine", {}, "Cannot import"),
        (f"{__name__}:Halvr", {}, "Did you mean 'Halver'"),
        ("pathlib:Path", {}, "subclass of emlab.backends.Backend"),
        ("native", {"acclerate": True}, "Did you mean 'accelerate'"),
        ("hmmlearn", {"implementation": "scaled"}, "'scaling' or 'log'"),
        ("hmmlearn", {"restarts": 0}, "greater than or equal to 1"),
        ("hmmlearn", {"arguments": {"max_iter": 5}}, "cannot include 'max_iter'.*n_iter"),
        ("pomegranate", {"dtype": "float16"}, "'float64' or 'float32'"),
        (f"{__name__}:Halver", {"factor": "half"}, "valid number"),
    ],
)
def test_mistakes_are_named_before_any_work(name, options, message):
    with pytest.raises(ValueError, match=message):
        get_backend(name, options)
