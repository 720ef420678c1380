"""docs/analysis.md runs as written, and prints what it shows."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[2] / "docs" / "analysis.md"


def test_the_worked_analysis(emlab, capsys):
    page, names, output, compared = PAGE.read_text(encoding="utf-8"), {}, "", 0
    plt.switch_backend("agg")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(block, names)
            output = capsys.readouterr().out
        elif language == "sh":
            output = "".join(emlab(line.removeprefix("emlab")) for line in block.splitlines())
        else:
            for line in block.splitlines():
                assert " ".join(line.split()) in " ".join(output.split())
                compared += 1
    plt.close("all")
    assert compared > 10
    for picture in re.findall(r"\]\((images/.*?)\)", page):
        assert (PAGE.parent / picture).is_file()
        assert Path(Path(picture).name).is_file()
