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


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.collection
@each_notebook
def test_it_runs_and_draws_its_figures(path, monkeypatch):
    monkeypatch.setenv("ZEROMASS_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    committed = figures(notebook)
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
