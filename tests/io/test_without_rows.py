"""Fits saved with what they learnt, and without their rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from formulaic.transforms import TRANSFORMS, contrasts

import zeromass as zm
from tests.extensions import BetaPrime, Switching
from tests.helpers import fit_at
from zeromass.design import bases, encoding
from zeromass.io.inference_data import assemble
from zeromass.specification.pymc_model import draw_prior

TERMS = (
    "y ~ C(k, Helmert) * scale(x) + poly(z, 2) + bs(w, df=4) + cr(v, df=3) + ns(u, df=2)"
    " + s(log(q)) + s(t, by=h, period=0.7) + offset(center(z) / 9) + (1 + center(x) | g) + f * h"
)


def rows_of(count, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.uniform(1, 2, count) for name in "xzwvuqt"})
    data = data.assign(f=rng.choice(list("abc"), count), g=rng.integers(6, size=count))
    data = data.assign(
        y=rng.gamma(1, size=count) * (data["g"] > 1), h=rng.choice(["m", "n"], count)
    )
    data = data.assign(k=rng.integers(3, size=count))
    return data.query("f != 'c' or h != 'n'").rename(lambda k: f"policy-{k}")


def near_priors(formula, data, **arguments):
    model = zm.Model(formula, data, **arguments)
    draws = 0.004 * draw_prior(model._spec, 100, 0)
    draws = draws.assign(p=draws["p"] + 1.4, phi=draws["phi"] ** 0.01).assign_attrs(
        seed=1, complete=1
    )
    statistics = xr.Dataset({"logp": 0 * draws["p"]})
    return zm.Fit(model, assemble(model._spec, {"posterior": draws, "sample_stats": statistics}))


def reopened(fit, path, **arguments):
    fit.save(path / "fit.nc", **arguments)
    return zm.load(path / "fit.nc")


@pytest.fixture(scope="module")
def fit():
    return near_priors(TERMS, rows_of(200), zeros=zm.GroupState(group="g"), exposure="t")


def test_new_rows_get_exactly_the_same_results_also_after_saving_again(fit, tmp_path):
    loaded = reopened(reopened(fit, tmp_path, data=False), tmp_path, data=False)
    new = fit.model.data.iloc[:40].assign(g=lambda rows: rows["g"] + np.arange(40) % 2)
    calls = [
        lambda own: own.predict(new, seed=1),
        lambda own: own.predict(new.drop(columns="g"), "prob_zero"),
        lambda own: own.total(new, by="f", what="y", seed=1),
        lambda own: own.total(new, what="occupied", seed=1),
        lambda own: own.effect("x", [1.2, 1.7], new=new, scale="ratio").table,
        lambda own: own.evaluate(new, "f").table,
        lambda own: own.evaluate(new.assign(y=0)).pointwise,
        lambda own: own.prob_all_zero(new),
        lambda own: own.summary(),
        lambda own: own.model.priors,
    ]
    for call in calls:
        assert call(loaded).equals(call(fit))
    assert loaded.diagnostics == fit.diagnostics
    assert "saved without them" in repr(loaded)
    assert loaded.effect("x", new=new).range.notna().all(axis=None)
    assert len(loaded.plot("group_effects").axes) == 2
    assert len(loaded.plot("smooths").axes) == 3
    with pytest.raises(zm.DataError, match="No fitted row has the combination"):
        loaded.predict(new.assign(f="c", h="n"))


@pytest.mark.filterwarnings("ignore::zeromass.FitWarning")
def test_widened_intervals_and_a_states_data_are_kept(state_fit, salamanders, tmp_path):
    fit = state_fit.model.fit(100, 2, 1, progress=False, robust=True, retry=False)
    loaded, new = reopened(fit, tmp_path, data=False), salamanders.iloc[::7]
    assert str(loaded.robust) == str(fit.robust) != "None"
    for what in ("mean", "y", "prob_occupied"):
        assert loaded.predict(new, what, seed=1).equals(fit.predict(new, what, seed=1))


def test_the_file_has_no_value_of_a_row_and_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for count in (100, 10_000):
        data = rows_of(count).assign(y=lambda rows: rows["y"] + 0.3 * (rows["y"] > 0))
        fit = near_priors("y ~ f + x + scale(z) + (1 | g)", data, zeros=zm.GroupState(group="g"))
        values = np.append(data[["x", "z"]].iloc[:100], [data["x"].max(), *data["y"].nlargest(9)])
        values = np.append(values, data["y"][data["y"] > 0].min())
        marks = [
            b"policy-",
            *(v.tobytes() for v in values),
            *(f"{v:.17f}"[:12].encode() for v in values),
        ]
        for kept in (True, False):
            fit.save(tmp_path / "fit.nc", data=kept)
            content = (tmp_path / "fit.nc").read_bytes()
            assert any(mark in content for mark in marks) == kept
        sizes.append(len(content))
    assert sizes[1] < sizes[0] + 500


@pytest.mark.parametrize(
    "call",
    "predict() total() check() loo() kfold() residuals() structural() events() plot() to_arviz() "
    "effect('f') r_squared() prob_all_zero() report(path) save(path) model.fit() model.data "
    "model.to_pymc() model.prior_check() observations()".split(),
)
def test_a_call_that_needs_the_rows_says_so(alone, call, tmp_path):
    with pytest.raises(zm.DataError, match=r"saved without them \(data=False\)"):
        eval(f"fit.{call}", {"fit": alone, "path": tmp_path / "other"})
    assert not (tmp_path / "other").exists()


@pytest.fixture(scope="module")
def alone(fit, tmp_path_factory):
    return reopened(fit, tmp_path_factory.mktemp("alone"), data=False)


@pytest.mark.parametrize("data", [True, False])
def test_opening_learns_no_coding_again(fit, tmp_path, monkeypatch, data):
    fit.save(tmp_path / "fit.nc", data=data)
    new, learner = fit.model.data.iloc[:9], bases.learner

    def stateful(name):
        def transform(*arguments, _state, **keywords):
            assert _state, f"{name} is learning again"
            return learner(name)(*arguments, _state=_state, **keywords)

        return transform

    expected = fit.predict(new)
    monkeypatch.setattr("zeromass.design.evaluation.learner", stateful)
    monkeypatch.setattr(contrasts.Contrasts, "get_coding_matrix", None)
    monkeypatch.setattr(contrasts.HelmertContrasts, "get_coding_column_names", None)
    monkeypatch.setattr(encoding, "_products", None)
    assert zm.load(tmp_path / "fit.nc").predict(new).equals(expected)
    monkeypatch.setitem(TRANSFORMS, "scale", lambda x, _state: x - _state["center"])
    with pytest.raises(zm.DataError, match="don't fit the model"):
        zm.load(tmp_path / "fit.nc")


def test_extensions_are_saved_without_rows_or_refused(tmp_path):
    data = pd.DataFrame({"y": [1.5, 2, 3, 1], "day": [1, 2, 4, 5], "g": [1, 1, 2, 2]})
    fit = fit_at(
        zm.Model("y ~ series(day)", data, family=BetaPrime()),
        8,
        tail=3.0,
        **{"mean_series(day)_effect": np.arange(5) / 9},
    )
    fit.idata["sample_stats"] = xr.Dataset({"logp": fit.idata.posterior["tail"]})
    fit.idata.posterior.attrs["complete"] = 1
    fit.save(path := tmp_path / "fit.nc", data=False)
    assert zm.load(path, family=BetaPrime()).predict(data).equals(fit.predict(data))
    with pytest.raises(zm.DataError, match="Pass the same family="):
        zm.load(path, family=zm.families.Gamma())
    changing = near_priors(
        "y ~ 1", data.assign(y=[0, 0, 1.5, 0]), zeros=Switching(group="g", time="day")
    )
    with pytest.raises(zm.ModelError, match="Save it with its data"):
        changing.save(path, data=False)
    with pytest.raises(zm.ModelError, match="data=False forbids"):
        fit.save(path, keep=["g"], data=False)
