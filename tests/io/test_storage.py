import errno
import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import zeromass as zm
from tests.reference import make_fixture
from zeromass.io.storage import seal
from zeromass.specification.arguments import specify


def results(fit):
    tables = fit.predict(what="y", seed=1), fit.check(by="sample").table
    return [*(table.to_numpy().tolist() for table in tables), fit.loo("site").elpd]


@pytest.fixture
def saved(state_fit, tmp_path):
    state_fit.save(tmp_path / "fit.nc", keep=["sample"])
    return tmp_path / "fit.nc"


def edited(path, change):
    with xr.open_datatree(path, engine="h5netcdf") as opened:
        tree = opened.load()
    change(tree)
    content = bytes(tree.to_netcdf(engine="h5netcdf"))
    path.with_name("edited.nc").write_bytes(content + seal(content))
    return path.with_name("edited.nc")


def test_a_new_process_gets_exactly_the_same_results(state_fit, saved):
    script = """
import json, sys, zeromass as zm
from tests.io.test_storage import results
print(json.dumps(results(zm.load(sys.argv[1]))))
"""
    output = subprocess.run(
        [sys.executable, "-c", script, saved], capture_output=True, text=True, check=True
    )
    assert json.loads(output.stdout) == results(state_fit)


def test_the_file_holds_only_what_was_asked_and_arviz_opens_it(state_fit, saved):
    fit = zm.load(saved)
    assert set(fit.model.data) == {"count", "spp", "mined", "site", "site_spp", "sample"}
    assert b"Wtemp" not in saved.read_bytes()
    with pytest.raises(zm.DataError, match=r"keep=\['Wtemp'\]"):
        fit.check(by="Wtemp")
    assert az.from_netcdf(saved).posterior.dataset.equals(state_fit.idata.posterior.dataset)
    assert repr(fit) == repr(state_fit)


def test_every_argument_and_untidy_column_survives(frame, tmp_path):
    data = (
        frame.assign(
            y=frame["y"].round(1),
            f=pd.Categorical(frame["f"], ["c", "b", "a", "unused"]),
            g=[value if value % 2 else f"g{value}" for value in frame["g"]],
            day=pd.to_datetime(frame.index, unit="D").date,
            x=frame["x"].where(frame.index > 2),
            w=frame["g"] % 2 + 1,
        )
        .set_axis([f"r{i % 100}" for i in frame.index])
        .rename(columns={"t": "km/h é"})
    )
    model = zm.Model(
        "y ~ x + f + day + (1 | g)",
        data,
        family=zm.families.Tweedie(p=1.4),
        zeros=zm.Hurdle("~ log(`km/h é`)", link="poisson"),
        repeats="w",
        resolution=0.1,
        missing="drop",
        priors={"mean_coef[x]": zm.priors.StudentT(3, 0, 1)},
    )
    with pytest.warns(zm.FitWarning):
        fit = model.fit(draws=40, chains=2, seed=1, progress=False, tune=50)
    fit.save(tmp_path / "fit.nc")
    loaded = zm.load(tmp_path / "fit.nc")
    assert repr(loaded.model) == repr(model)
    pd.testing.assert_frame_equal(loaded.predict(what="y", seed=1), fit.predict(what="y", seed=1))
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))


def test_format_1_opens():
    fit = zm.load(Path(__file__).parents[1] / "reference" / "fit_format_1.nc")
    assert_allclose(
        fit.predict()["mean"].iloc[:3],
        [0.14890383485786568, 0.6489757931304746, 0.07547024477288242],
    )
    assert fit.model.priors.loc["shape", "prior"] == zm.priors.Gamma(2, 1)
    assert "zeros[sample=1]" in fit.check(by="sample").table.index


@pytest.mark.parametrize(("number", "data"), [(2, True), (3, True), (3, False)])
def test_later_formats_open(number, data, salamanders):
    path = make_fixture.path_of(number)
    expected = json.loads(path.with_suffix(".json").read_text())
    fit = zm.load(make_fixture.path_of(number, data))
    new = None if data else salamanders.query("spp in ['DM', 'GP']")
    assert_allclose(fit.predict(new)["mean"].iloc[: len(expected)], expected)
    assert fit.model.priors.loc["shape", "prior"] == zm.priors.Gamma(2, 1)
    assert not fit._spec.design.roles.legacy
    assert az.from_netcdf(path).attrs["zeromass_format"] == number


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize(
    "failure", ["signal.SIG_IGN", "signal.SIG_DFL"], ids=["full disk", "killed"]
)
def test_a_failed_write_leaves_the_earlier_file(saved, failure):
    before = saved.read_bytes()
    script = f"""
import resource, signal, sys, zeromass as zm
fit = zm.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, {failure})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
print("loaded", flush=True)
fit.save(sys.argv[1])
"""
    result = subprocess.run(
        [sys.executable, "-c", script, saved], capture_output=True, text=True, check=False
    )
    status = 1 if "IGN" in failure else -signal.SIGXFSZ
    assert (result.stdout, result.returncode) == ("loaded\n", status)
    assert saved.read_bytes() == before
    if "IGN" in failure:
        assert result.stderr.splitlines()[-1].startswith(f"OSError: [Errno {errno.EFBIG}]")
        assert list(saved.parent.iterdir()) == [saved]


def test_bad_files_get_a_clear_error(saved, state_fit):
    content, other = saved.read_bytes(), saved.with_name("other.nc")
    at = content.index(state_fit.idata.posterior["mean_coef"].to_numpy().tobytes()[:16])
    for damaged in (
        content[: len(content) // 2],
        b"",
        b"a,b\n1,2\n",
        content[:at] + bytes(8) + content[at + 8 :],
    ):
        other.write_bytes(damaged)
        with pytest.raises(zm.DataError, match="truncated, damaged or not a saved fit"):
            zm.load(other)
    xr.Dataset({"a": ("x", np.ones(3))}).to_netcdf(saved.with_name("foreign.nc"), engine="h5netcdf")
    with pytest.raises(zm.DataError, match=r"not from fit\.save"):
        zm.load(saved.with_name("foreign.nc"))
    with pytest.raises(zm.DataError, match="newer zeromass"):
        zm.load(edited(saved, lambda tree: tree.attrs.update(zeromass_format=99)))
    with pytest.raises(zm.ModelError, match="does not exist"):
        state_fit.save(saved.parent / "nowhere" / "fit.nc")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"formula": "count ~ I(__import__('pathlib').Path('MARKER').touch())"}, "don't allow"),
        ({"family": {"class": "__builtins__", "fields": {}}}, "not a saved fit"),
        ({"formula": "count ~ spp + C(mined, Treatment('yes')) + (1 | site)"}, "damaged"),
        ({"formula": "I(2 * count) ~ spp + mined + (1 | site)"}, "has been altered"),
    ],
)
def test_loading_runs_no_code_and_notices_another_model(saved, change, message):
    marker = saved.with_name("ran")

    def rewrite(tree):
        model = json.loads(tree["zeromass"].attrs["model"]) | change
        tree["zeromass"].attrs["model"] = json.dumps(model).replace("MARKER", marker.as_posix())

    with pytest.raises(zm.ZeromassError, match=message):
        zm.load(edited(saved, rewrite))
    assert not marker.exists()


def test_a_saved_formula_opens_even_if_it_would_be_refused(frame, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("zeromass.model.specify", partial(specify, legacy=True))
        fit = zm.Model("y ~ x + x^2", frame).fit(seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    assert zm.load(tmp_path / "fit.nc").predict().equals(fit.predict())
