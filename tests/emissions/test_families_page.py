import re
from pathlib import Path

import pytest

from emlab.family import families
from emlab.family.base import FAMILIES
from emlab.referee.families.base import FORMS

PAGE = (Path(__file__).parents[2] / "docs" / "families.md").read_text(encoding="utf-8")


def test_the_page_lists_every_family():
    assert set(re.findall(r"^\| `(\w+)` \| `[A-Z]", PAGE, re.MULTILINE)) == set(families())


def test_the_examples_run_and_the_added_family_fits():
    names = {"__name__": __name__}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    finally:  # Defining a family registers it, and no other test should meet this one.
        FAMILIES.pop("geometric", None)
        FORMS.pop("geometric", None)
    assert sorted(names["fit"].model.emission.means[:, 0]) == pytest.approx([1, 20], rel=0.2)
