"""Notes on an unstated detection limit and on empty cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zeromass as zm
from tests.helpers import fit_at
from zeromass.inference import cautions

QUIET = {"seed": 1, "progress": False}


def notes_of(fit):
    return " ".join(cautions.cautions(fit._spec, fit._posterior))


def exponential(y, **arguments):
    """Return a fit whose positives are standard exponential."""
    model = zm.Model("y ~ 1", y, family="gamma", zeros=zm.Hurdle(), **arguments)
    return fit_at(model, 2, shape=1.0)


def test_an_ignored_limit_is_named_and_stating_it_restores_p():
    y = zm.stats.tweedie(mu=3, phi=3, p=1.6).rvs(1000, random_state=0)
    recorded = {"y": y * (y >= 0.2)}
    whole, ignored = (zm.Model("y ~ 1", data).fit(**QUIET) for data in ({"y": y}, recorded))
    limit = y[y >= 0.2].min()
    stated = zm.Model("y ~ 1", recorded, detection_limit=limit).fit(**QUIET)
    assert f"detection_limit={limit}" in repr(ignored)
    assert "detection_limit=" not in repr(whole.diagnostics) + repr(stated.diagnostics)
    wrong, right = (fit.summary().loc["p"] for fit in (ignored, stated))
    assert abs(right["mean"] - 1.6) < 3 * right["sd"]
    assert wrong["mean"] < 1.6 - 5 * wrong["sd"]


@pytest.mark.parametrize(
    ("smallest", "at_edge", "noted"), [(0.07, 5, True), (0.068, 5, False), (0.07, 4, False)]
)
def test_a_gap_is_noted_if_it_is_unlikely_and_ends_in_an_edge(smallest, at_edge, noted):
    # Of 100 exponentials, none is below m with probability exp(-100 m), which is 0.001 at 0.069.
    data = {"y": [0, smallest, 1], "n": [10, at_edge, 100 - at_edge]}
    assert ("expects about 7." in notes_of(exponential(data, repeats="n"))) == noted


@pytest.mark.parametrize(("count", "error"), [(2000, 1e-9), (2001, 0.002), (20_000, 0.05)])
def test_the_chance_of_a_gap_from_some_rows_is_that_from_all(count, error):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=count + 1), np.append(0, 0.1 + rng.exponential(size=count))
    model = zm.Model("y ~ x", {"y": y, "x": x}, family="gamma", zeros=zm.Hurdle("~ 1"))
    found = cautions.log_chance_of_gap(fit_at(model, 2, shape=1.0, mean_coef=0.5)._draws.mean())
    exact = stats.expon.logsf(y[1:].min(), scale=np.exp(0.5 + 0.5 * x[1:])).sum()
    assert found == pytest.approx(exact, rel=error)


def test_an_empty_cell_is_noted_where_the_coefficients_are_shown():
    data = pd.DataFrame({"a": list("ppqq") * 5, "b": list("uvuv") * 5, "y": np.arange(20) % 7})
    full, holed = (
        zm.Model("y ~ a * b", rows, family="poisson").fit(**QUIET)
        for rows in (data, data.query("a == 'q' or b == 'v'"))
    )
    assert "combinations of a and b have no rows" in repr(holed)
    assert "have no rows" not in repr(full)
