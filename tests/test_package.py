"""What editors see of the package, and how its files import each other."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

import grimp

import emlab as em

ROOT = Path(__file__).parents[1]
MISTAKES = {
    "em.fit_hmmm(x, 2)": 'Module has no attribute "fit_hmmm"',
    'em.fit_hmm(x, n_states="two")': 'Argument "n_states" to "fit_hmm" has incompatible type',
    "fit.model.transitions": '"HMM" has no attribute "transitions"',
    "em.fit_mixture(x, 2).model.start": '"Mixture" has no attribute "start"',
    "em.Poisson(means=[1.0])": 'Unexpected keyword argument "means"',
}


def test_the_readmes_example_type_checks_and_mistakes_do_not(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    lines = [*re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1].splitlines(), *MISTAKES]
    (script := tmp_path / "example.py").write_text("\n".join(lines))
    # With the project's own settings, so that the cache of `make lint` serves.
    command = [sys.executable, "-m", "mypy", str(script)]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(r"example\.py:(\d+): error: (.*)", shown.stdout)
    assert [lines[int(line) - 1] for line, _ in errors] == list(MISTAKES), shown.stdout
    assert all(text in error for text, (_, error) in zip(MISTAKES.values(), errors, strict=True))


def test_every_public_name_loads():
    assert len(em.__all__) > 30 and all(getattr(em, name) for name in em.__all__)


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("emlab", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
