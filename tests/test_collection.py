"""The data sets, the demo, the notebook and the examples in the docs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import zeromass as zm
from models import rainfall

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("load", "response", "rows", "zeros"),
    [
        (zm.datasets.rainfall, "precipitation", 2922, 1829),
        (zm.datasets.health_spending, "meddol", 20190, 4453),
        (zm.datasets.salamanders, "count", 644, 387),
    ],
)
def test_datasets(load, response, rows, zeros):
    data = load()
    assert (len(data), (data[response] == 0).sum(), data.isna().sum().sum()) == (rows, zeros, 0)


def test_the_demo(tmp_path, capsys):
    rainfall.main(tmp_path / "figures" / "rainfall.png")
    printed = capsys.readouterr().out
    assert printed.count("Sampling looks sound") == printed.count("zeros[location=Seattle]") == 2
    assert "'Hurdle Gamma' predicts best" in printed
    assert (tmp_path / "figures" / "rainfall.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("build", [rainfall.build, rainfall.build_two_part])
def test_the_rainfall_priors_allow_the_data(build, rain):
    assert build(rain).prior_check(draws=300, seed=0).passed


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_notebooks_run(path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def examples(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [
    path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if examples(path)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(examples(page)), namespace)
    assert namespace["zm"] is zm
