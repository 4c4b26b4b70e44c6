"""Every example in the docs runs, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("name", ["blobs", "steps", "moons", "choosing"])
def test_an_example_draws_its_picture(name):
    runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"))
    assert plt.imread(f"{name}.png").shape == plt.imread(ROOT / f"docs/images/{name}.png").shape


def test_the_quickstart_shows_the_same_answer(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "quickstart.py"))
    scores = [float(score) for score in re.findall(r" (-\d+\.\d+) ", capsys.readouterr().out)]
    assert len(scores) == 6
    for theirs, same, ours in scores[:3], scores[3:]:
        assert theirs == same <= ours


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page):
    text, names = page.read_text(), {"__name__": "page"}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(code, page.name, "exec"), names)
    for target in re.findall(r"\]\(([^):#]+)[#)]", text):
        assert (page.parent / target).exists()
