"""The notebooks: they run, and their committed outputs are fit to read."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
each_notebook = pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)

# What each notebook's text claims, run as a last cell.
CLAIMS = {
    "rainfall": """
assert "zeros_in_time" in independent.check().failed and check.passed
assert chances["Wet and dry spells"].sum() > 1.3 * chances["Independent days"].sum()
""",
    "survey_index": """
assert "mean_in_space" in plain.check(space=["X", "Y"]).failed and fields.check().passed
assert ((true - index["median"]).abs() < 1.2 * (index["upper"] - index["lower"])).all()
""",
    "occupancy": """
assert not lasting.check().passed and dynamic.check().passed
assert ((count["mean"] - by_site["birds"]).abs() < 4 * count["sd"]).all()
""",
    "health_spending": """
assert "positive_max" in tweedie.check().failed and persons.check().passed
assert effect.table.loc[("95% vs free", "total"), "upper"] < 1
""",
    "choosing_a_family": """
assert "zeros" not in check.failed
assert "zeros[location:half=Seattle:winter]" in checks["One phi"].failed
assert fits["Seasonal phi"].loo().elpd > fits["One phi"].loo().elpd + 20
assert [zm.screen(y).reconcilable for y in samples.values()] == [True, False]
""",
    "level_of_a_zero": """
assert np.allclose([row["zeros"] for row in table.values()], share)
empty = salamanders.zero_table(checks).loc["all_zero_groups", "expected"]
assert empty["rows"] < empty["state"]
""",
    "insurance": """
assert not tweedie.check().passed and heavy.check().passed
assert prices["Heavy tail"]["mean"] > 10 * prices["Tweedie"]["mean"]
assert reserve.quantile(0.005) < future["paid"].sum() < reserve.quantile(0.995)
""",
    "your_own_pymc_model": """
assert curved["posterior"]["rise"].quantile(0.05) > 0
assert "zero_covariance" in checks["independent days"].failed
assert not {"all_zero_groups", "zero_covariance"} & set(checks["spells"].failed)
""",
}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.collection
@each_notebook
def test_it_runs_and_bears_out_its_text(path, monkeypatch):
    monkeypatch.setenv("ZEROMASS_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    committed = figures(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()
    assert figures(notebook) == committed


@each_notebook
def test_its_committed_outputs_are_whole_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert figures(notebook) > 0
    for output in outputs(notebook):
        data = output.get("data", {})
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        assert set(data) <= {"text/plain", "text/html", "image/png"}
        text = output.get("text", "") + data.get("text/plain", "") + data.get("text/html", "")
        assert not re.search(r"/(tmp|home|root|work|Users)/|site-packages|Warning:", text)


def test_the_collections_page_links_to_every_file():
    page = (ROOT / "docs" / "collection.md").read_text(encoding="utf-8")
    files = {
        f"{path.parent.name}/{path.name}"
        for pattern in ("models/[!_]*.py", "priors/[!_]*.py", "notebooks/*.ipynb")
        for path in ROOT.glob(pattern)
    }
    assert set(re.findall(r"\]\(\.\./(.+?)\)", page)) == files
