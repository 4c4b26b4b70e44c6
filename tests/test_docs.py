"""Every example in the docs runs, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import load_iris

import gmm_em
from gmm_em import EMGaussianMixture

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("name", ["blobs", "steps", "moons", "choosing"])
def test_an_example_draws_its_picture(name):
    runpy.run_path(str(DOCS / "examples" / f"{name}.py"))
    assert plt.imread(f"{name}.png").shape == plt.imread(DOCS / f"images/{name}.png").shape


def test_the_quickstart_shows_the_same_answer_and_the_known_groups():
    found = runpy.run_path(str(DOCS / "examples" / "quickstart.py"))
    ours, theirs, agreement = found["ours"], found["theirs"], found["agreement"]
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.means_, theirs.means_, rtol=1e-8)

    # Each is the peer's figure and then ours, in the mean over ten seeds.
    assert min(agreement["iris"][1], agreement["wine"][1]) > 0.85
    peer_mean, our_mean = np.mean(list(agreement.values()), axis=0)
    assert our_mean > peer_mean


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "page"}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(code, page.name, "exec"), names)
    for target in re.findall(r"\]\(([^):#]+)[#)]", text):
        assert (page.parent / target).exists()


def test_the_readme_lists_every_page():
    linked = re.findall(r"\]\(docs/(\S+\.md)\)", PAGES[0].read_text(encoding="utf-8"))
    assert {*linked, "index.md"} == {page.name for page in PAGES[1:]}


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^::: gmm_em\.(\w+)$", (DOCS / "api.md").read_text("utf-8"), re.M)
    assert set(listed) == {*gmm_em.__all__, "plot"}


class TestRecipesWrittenByHand:
    """Users have copied these, so they must work though the Pipeline steps now do the same."""

    table, species = load_iris(return_X_y=True, as_frame=True)

    def test_imputation(self):
        gappy = self.table.mask(np.random.default_rng(0).random(self.table.shape) < 0.1)
        filled = EMGaussianMixture(3, random_state=0).fit(gappy).impute(gappy)
        errors = [
            np.square(t - self.table).mean(axis=None) for t in (filled, gappy.fillna(gappy.mean()))
        ]
        assert filled.notna().all(axis=None)
        assert errors[0] < errors[1] / 4

    def test_classification_and_regression(self):
        labels = np.where(np.arange(150) % 10 == 0, self.species, -1)
        model = EMGaussianMixture(3, random_state=0).fit(self.table, labels=labels)
        assert np.mean(model.labels_ == self.species) > 0.95

        width = model.mixture_.condition([0, 1, 2], [6.0, 2.9, 4.5])
        low, high = width.ppf([0.05, 0.95])
        assert low < width.mean()[0] < high
        assert low < 1.5 < high  # The width of the flower that has those measurements.

    def test_anomaly_detection(self):
        train, held_out = self.table[::2], self.table[1::2]
        detector = EMGaussianMixture(2, random_state=0).fit(train)
        threshold = np.quantile(detector.score_samples(held_out), 0.01)
        odd = held_out[:1].assign(**{"petal width (cm)": 2.4})
        assert detector.score_samples(odd)[0] < threshold
