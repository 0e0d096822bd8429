"""Whatever ``save`` accepts, ``load`` opens as the same fit."""

import json
import os
import stat
import sys
from datetime import date, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import zeromass as zm
from tests.reference import old_fits
from tests.reference.old_fits import Laplace, arrow
from zeromass.design.dtypes import plain_column
from zeromass.design.frames import as_frame, kind_of, read_labels
from zeromass.io import storage
from zeromass.io.files import write_atomically
from zeromass.io.inference_data import assemble
from zeromass.io.saved_frame import frame_bytes, read_table
from zeromass.specification.pymc_model import draw_prior

ROW = np.arange(12)


def some_fit(formula, data, **arguments):
    """Return a fit whose draws are the prior's, so that every level has an effect of its own."""
    model = zm.Model(formula, data, family="poisson", **arguments)
    posterior = draw_prior(model._spec, 2, 0).assign_attrs(seed=0)
    groups = {"posterior": posterior, "sample_stats": xr.Dataset()}
    return zm.Fit(model, assemble(model._spec, groups))


def reloaded(fit, folder):
    fit.save(folder / "fit.nc")
    return zm.load(folder / "fit.nc")


def days(k):
    return pd.to_datetime(k * 400, unit="D")


# Each makes a column from small whole numbers.
VALUES = {
    "integers": lambda k: k,
    "uint64": lambda k: k.astype("uint64") + np.uint64(2**63),
    "past 64 bits": lambda k: [10**22 + int(v) for v in k],
    "floats": lambda k: k / 2,
    "float32": lambda k: (k / 10).astype("float32"),
    "booleans": lambda k: k % 2 == 0,
    "decimals": lambda k: [Decimal(int(v)) / 4 for v in k],
    "text": lambda k: np.array(["é", "b/c", "NA", "d d"])[k],
    "mixed": lambda k: [[1, "b", 2.5, (3,)][v] for v in k],
    "bytes": lambda k: [b"\xff%d" % v for v in k],
    "datetimes": days,
    "zoned": lambda k: days(k).tz_localize("Europe/Paris"),
    "dates": lambda k: [date(2020, 1, 1 + v) for v in k],
    "times": lambda k: [time(v) for v in k],
    "durations": lambda k: pd.to_timedelta(k, "h"),
    "periods": lambda k: days(k).to_period("M"),
    "intervals": lambda k: pd.IntervalIndex.from_arrays(k, k + 0.5),
}
HOLDERS = {
    "plain": lambda s: s,
    "object": lambda s: s.astype(object),
    "nullable": lambda s: s.convert_dtypes(),
    "categorical": lambda s: pd.Series(pd.Categorical(s, list(s.unique())[::-1])),
    "sparse": lambda s: pd.Series(pd.arrays.SparseArray(s)) if s.dtype.kind in "bif" else s,
    "arrow": lambda s: as_arrow(s, lambda values: values),
    "dictionary": lambda s: as_arrow(s, lambda values: values.dictionary_encode()),
}


def as_arrow(column, change):
    try:
        return pd.Series(arrow(change(pa.array(column))))
    except pa.ArrowException, OverflowError:
        return column


def column_of(values, holder, codes=ROW % 4):
    return HOLDERS[holder](pd.Series(VALUES[values](np.asarray(codes))))


@pytest.mark.parametrize("values", VALUES)
def test_every_kind_of_column_and_index_comes_back(values):
    for holder in HOLDERS:
        column = column_of(values, holder)
        with_gap = column.array.take([-1, *ROW[1:]], allow_fill=True)
        frame = as_frame(pd.DataFrame({"v": with_gap}).set_axis(pd.Index(column.array)))
        back = as_frame(read_table(frame_bytes(frame)).to_pandas())
        before, after = (
            read_labels(f["v"].iloc[1:]).cat.rename_categories(str) for f in (frame, back)
        )
        assert list(after) == list(before), holder
        assert list(after.cat.categories) == list(before.cat.categories), holder
        assert list(back["v"].isna()) == list(ROW == 0), holder
        assert kind_of(back["v"]) == kind_of(frame["v"]), holder
        assert list(back.index) in (list(frame.index), list(map(str, frame.index))), holder


KINDS = st.tuples(st.sampled_from(list(VALUES)), st.sampled_from(list(HOLDERS)))


@settings(max_examples=8)
@given(
    KINDS,
    st.lists(st.tuples(KINDS, st.sampled_from([None, "v", "id", 7])), max_size=2),
    st.sampled_from(["C(v)", "(1 | v)"]),
    st.booleans(),
)
def test_a_loaded_fit_predicts_as_the_saved_one(tmp_path_factory, kind, index, term, gap):
    data = pd.DataFrame({"y": ROW % 5, "v": column_of(*kind)})
    # A gap would turn NumPy's long integers into floats, which are refused as labels.
    taken = [-1 if gap and kind[0] != "uint64" else 0, *ROW]
    data = pd.DataFrame({name: c.array.take(taken, allow_fill=True) for name, c in data.items()})
    if index:
        levels = [plain_column(column_of(*k, np.arange(13) % 3)).array for k, _ in index]
        data = data.set_index([pd.Index(level) for level in levels])
        data.index.names = [name for _, name in index]
    fit = some_fit(f"y ~ {term}", data, missing="drop")
    loaded = reloaded(fit, tmp_path_factory.mktemp("fit"))
    for new in (None, data.iloc[2:5]):
        assert_array_equal(loaded.predict_draws(new, seed=1), fit.predict_draws(new, seed=1))


GRADE = pd.Categorical.from_codes(ROW % 3, ["low", "mid", "high"], ordered=True)


@pytest.mark.parametrize(
    ("formula", "columns", "new"),
    [
        ("y ~ (1 | g)", {"g": VALUES["decimals"](ROW % 4)}, {"g": [Decimal("0.5")]}),
        ("y ~ k", {"k": arrow(GRADE)}, {"k": ["high"]}),
        ("y ~ 1", {"y": pd.Series(ROW % 5, pd.cut(ROW, 3))}, None),
        ("y ~ x", {"x": ROW, "y": pd.arrays.SparseArray(ROW % 5)}, None),
    ],
)
def test_untidy_columns_load(tmp_path, formula, columns, new):
    fit = some_fit(formula, pd.DataFrame({"y": ROW % 5} | columns))
    before, after = fit.predict(new), reloaded(fit, tmp_path).predict(new)
    assert_array_equal(after, before)
    assert list(after.index) == list(before.index)


class HalfCauchy(zm.priors.Prior):
    support = (0.0, np.inf)


def test_a_prior_that_names_one_of_pymcs_loads(tmp_path):
    priors = {"mean_coef": Laplace(mu=1, b=1), "mean_g_sd": HalfCauchy(beta=2)}
    fit = some_fit("y ~ (1 | g)", {"y": ROW % 5, "g": ROW % 3}, priors=priors)
    loaded = reloaded(reloaded(fit, tmp_path), tmp_path)
    assert repr(loaded.model) == repr(fit.model)
    xr.testing.assert_equal(*(draw_prior(f._spec, 2, 0) for f in (fit, loaded)))


@pytest.fixture(scope="module")
def small():
    return some_fit("y ~ f", {"y": ROW % 5, "f": np.array(list("abc"))[ROW % 3]})


def test_what_would_not_load_is_refused_and_leaves_the_earlier_file(small, tmp_path, monkeypatch):
    class Normal(zm.priors.Normal):
        def create(self, name, bounds, data):
            return super().create(name, bounds, data)

    path = tmp_path / "fit.nc"
    path.write_bytes(b"earlier")
    with pytest.raises(zm.ModelError, match="your own Normal"):
        some_fit("y ~ 1", {"y": ROW}, priors={"mean_coef": Normal()}).save(path)
    with pytest.raises(zm.DataError, match="was not saved"):
        zm.Fit(small.model, with_attributes(small, notes={"a": 1})).save(path)
    # A writer that changes a label, but no row's likelihood.
    monkeypatch.setattr(storage, "frame_bytes", lambda f: frame_bytes(f.replace({"c": "d"})))
    with pytest.raises(zm.DataError, match=r"was not saved \(Column 'f' has a level"):
        small.save(path)
    monkeypatch.setattr(
        storage, "frame_bytes", lambda f: frame_bytes(f.assign(f=f["f"].to_numpy()[::-1]))
    )
    with pytest.raises(zm.DataError, match="was not saved"):
        small.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def with_attributes(fit, **attributes):
    idata = fit.idata.copy()
    idata["sample_stats"].attrs = attributes
    return idata


def test_any_flipped_bit_is_called_damage(small, tmp_path):
    attributes = {"note": "two modes é", "share": 0.25, "count": 3, "nothing": np.nan, "empty": ""}
    loaded = reloaded(zm.Fit(small.model, with_attributes(small, **attributes)), tmp_path)
    np.testing.assert_equal(dict(loaded.idata["sample_stats"].attrs), attributes)
    content = (tmp_path / "fit.nc").read_bytes()
    places = [content.index(text) + 4 for text in (b"f[T.b]", b"two modes", b"ARROW1", b"y ~ f")]
    rng = np.random.default_rng(0)
    for at in (*places, *rng.integers(len(content), size=200), -80, -65, -64, -1):
        damaged = bytearray(content)
        damaged[at] ^= 1 << rng.integers(8)
        (tmp_path / "damaged.nc").write_bytes(damaged)
        with pytest.raises(zm.DataError, match="damaged"):
            zm.load(tmp_path / "damaged.nc")


@pytest.mark.parametrize("name", old_fits.cases())
def test_a_fit_from_format_1_predicts_as_it_did(name, tmp_path):
    expected = json.loads((old_fits.FOLDER / "predicted.json").read_text())[name]
    data = old_fits.cases()[name][1]
    first = zm.load(old_fits.FOLDER / f"{name}.nc")
    for fit in (first, reloaded(first, tmp_path)):
        assert fit._spec.design.roles.legacy
        for what, values in expected.items():
            assert_allclose(fit.predict(what=what)["mean"], values, rtol=1e-12)
            assert_allclose(fit.predict(data[1:], what)["mean"], values[1:], rtol=1e-12)
        assert list(fit.predict().index) == list(as_frame(data).index)


def test_a_gamma_from_format_1_keeps_its_shape():
    fit = zm.load(old_fits.FOLDER / "gamma.nc")
    new = {"k": ["low"] * 2000, "t": [50] * 2000}
    shape = fit.idata["posterior"]["shape"].to_numpy()[..., None]
    relative = fit.predict_draws(new, "y", seed=1) / fit.predict_draws(new)
    assert float(((relative - 1) ** 2 * shape).mean()) == pytest.approx(1, abs=0.05)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(
    ("earlier", "umask", "expected"),
    [(0o600, 0o022, 0o600), (0o640, 0, 0o640), (0o664, 0o077, 0o664), (None, 0o027, 0o640)],
)
def test_a_draft_is_never_more_open_than_its_target(tmp_path, earlier, umask, expected):
    target, seen = tmp_path / "fit.nc", []
    if earlier is not None:
        target.touch()
        target.chmod(earlier)

    def write(draft: Path):
        draft.write_text("new")
        seen.append(stat.S_IMODE(draft.stat().st_mode))

    usual = os.umask(umask)
    try:
        write_atomically(target, write)
    finally:
        os.umask(usual)
    assert seen[0] & ~expected == 0
    assert (stat.S_IMODE(target.stat().st_mode), target.read_text()) == (expected, "new")
