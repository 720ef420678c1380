"""A timed EM call counts only if it did the work, also where more than one update is right."""

import pytest

from emlab.backends.native import Native


class Hasty(Native):
    name = "hasty"

    def prepare(self, operation, model, x, lengths, n_iter=1, seed=0):
        return super().prepare(operation, model, x, lengths, 1, seed)


@pytest.mark.parametrize(("emission", "missing"), [("poisson", [0, 0.05]), ("student_t", 0)])
def test_one_update_does_not_pass_for_five(run_here, emission, missing):
    scenario = {"name": "s", "length": 400, "missing": missing}
    study = {
        "backends": ["native", f"{__name__}:Hasty"],
        "timing": {"iterations": 5, "seconds": 0},
        "scenario": [scenario | {"random": {"emission": emission, "states": 2}}],
    }
    results = run_here(study)
    assert set(zip(results.library, results.status, strict=True)) == {
        ("native", "ok"),
        ("hasty", "wrong"),
    }
