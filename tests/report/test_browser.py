"""The page as a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from emlab.report.page.document import Document, Section, Table
from emlab.report.page.html import render_html

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")

# Frames stand in for the screens, since a headless window cannot be as narrow as a phone.
HARNESS = """<meta charset="utf-8"><pre></pre>
<iframe width="375" height="700" srcdoc="PAGE"></iframe>
<iframe width="1280" height="800" srcdoc="PAGE"></iframe>
<script>onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    all("details").forEach(folded => folded.open = true);
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      firstFinding: all(".findings li")[0].getBoundingClientRect().top,
      smallestLabel: Math.min(...all("svg text").map(text => text.getScreenCTM())
        .map(matrix => 6 * Math.hypot(matrix.a, matrix.b))),
      blankMarkers: all("svg use").filter(use => !use.getBBox().height).length,
      gridColour: all("svg path").map(path => getComputedStyle(path).stroke)
        .includes("rgb(232, 235, 239)"),
      requests: frame.contentWindow.performance.getEntriesByType("resource").length,
    };
  }))</script>"""


def chromium(profile, *arguments):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [CHROMIUM, *flags, f"--user-data-dir={profile}", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


def test_the_page_fits_a_phone_and_a_desktop(full_report, tmp_path):
    page = html.escape((full_report / "report.html").read_text(encoding="utf-8"))
    harness = tmp_path / "harness.html"
    harness.write_text(HARNESS.replace("PAGE", page), encoding="utf-8")
    dom = chromium(tmp_path / "profile", "--dump-dom", harness.as_uri())
    phone, desktop = json.loads(re.search(r"<pre>(.*?)</pre>", dom)[1])
    for screen in (phone, desktop):
        assert (screen["overflow"], screen["blankMarkers"], screen["requests"]) == (0, 0, 0)
        assert screen["gridColour"]
        assert screen["smallestLabel"] >= 8.5
        assert screen["firstFinding"] < 650


def test_print_unfolds_what_the_screen_folds(tmp_path):
    table = Table("Long", ["Row"], [["text"]] * 200, folded=True)
    page, pdf = tmp_path / "page.html", tmp_path / "page.pdf"
    page.write_text(render_html(Document("T", "", [], [Section("S", [table])])), encoding="utf-8")
    chromium(tmp_path / "profile", f"--print-to-pdf={pdf}", page.as_uri())
    assert len(re.findall(rb"/Type\s*/Page\b", pdf.read_bytes())) > 3
