"""The data sets, and the examples in the docs."""

import re
from pathlib import Path

import pytest

import zeromass as zm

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


def examples(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [
    path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if examples(path)
]


SLOW = {"space_time.md": [pytest.mark.slow]}


@pytest.mark.parametrize(
    "page", [pytest.param(path, id=path.name, marks=SLOW.get(path.name, [])) for path in PAGES]
)
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(examples(page)), namespace)
    assert namespace["zm"] is zm


def test_every_shortcut_names_a_test_and_files_that_exist():
    page = (ROOT / "docs" / "shortcuts.md").read_text(encoding="utf-8")
    code = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"`(\w+)` \|$", page, re.MULTILINE))
    assert len(named) > 50
    assert named <= set(re.findall(r"^def test_(\w+)", code, re.MULTILINE))
    assert set(re.findall(r"`(\w+\.py)`", page)) <= {p.name for p in ROOT.glob("zeromass/**/*.py")}
