"""What the package asks of its process, and that it leaves the process's settings alone."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytensor
import pytest
from numpy.testing import assert_array_equal

import zeromass as zm

ROOT = Path(__file__).parents[1]
SETTINGS = """
import logging, os, sys, warnings
import matplotlib, numpy as np, pytensor, xarray as xr

def settings():
    names = "floatX cast_policy warn_float64 mode optimizer numba__cache numba__fastmath".split()
    groups = {
        # First, as ArviZ imports JAX lazily, and reading it completes the import.
        "jax": sys.modules["jax"].config.values if "jax" in sys.modules else {},
        "environment": os.environ,
        "warnings": dict.fromkeys(warnings.filters),
        "logging": {"level": logging.root.level, "handlers": logging.root.handlers},
        "numpy": np.geterr() | np.get_printoptions() | {"seed": hash(str(np.random.get_state()))},
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "pytensor": {name: getattr(pytensor.config, name) for name in names},
        "xarray": xr.get_options(),
    }
    return {(group, k, repr(v)) for group, values in groups.items() for k, v in values.items()}

def assert_unchanged(before):
    assert settings() == before, settings() ^ before
"""


def run(script, **environment):
    environment = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS"} | environment
    subprocess.run([sys.executable, "-c", SETTINGS + script], cwd=ROOT, env=environment, check=True)


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def names(requirements):
        return {re.match(r"[\w-]+", item)[0] for item in requirements}

    required, providers = names(project["dependencies"]), packages_distributions()
    optional = names(project["optional-dependencies"]["jax"])
    assert all(">=" in item for item in project["dependencies"])
    for path in (ROOT / "zeromass").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
        allowed = required | optional if "jax" in path.stem + path.parent.name else required
        for module in {m.split(".")[0] for m in modules} - {"zeromass", *sys.stdlib_module_names}:
            found = {name.lower().replace("_", "-") for name in providers.get(module, [module])}
            assert found & allowed, f"{path} imports {module}"


@pytest.mark.slow
def test_single_precision_in_pytensor_changes_no_result(frame):
    def results():
        model = zm.Model("y ~ x + (1 | g)", frame, priors={"phi": zm.priors.Normal(2, 1.1)})
        fit = model.fit(seed=1, progress=False)
        tables = fit.predict(frame[:3]), fit.check(seed=1).table, model.prior_check(seed=1).table
        built = model.to_pymc()
        assert {item.dtype for item in (*built.value_vars, built.logp())} == {"float64"}
        return [fit.loo().elpd_i, *(table.select_dtypes(np.number) for table in tables)]

    with pytensor.config.change_flags(floatX="float32"):
        single = results()
        assert pytensor.config.floatX == "float32"
    for got, expected in zip(single, results(), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.extras
def test_importing_and_fitting_change_no_setting():
    run(
        """
import arviz_stats, formulaic, nutpie, pymc, pytensor.link.numba.dispatch
before = settings()
import zeromass as zm
assert_unchanged(before)
fit = zm.Model("precipitation ~ wind", zm.datasets.rainfall()).fit(seed=1, progress=False)
fit.predict(), fit.check(), fit.loo(), fit.plot()
assert_unchanged(before)
""",
        MPLBACKEND="Agg",
    )


@pytest.mark.extras
def test_numpyro_changes_no_setting_and_pymc_still_gets_its_precision():
    run("""
import jax, pymc as pm, zeromass as zm
from tests.tour import claims
data = claims(100).eval("y = y * (y > 0.1)")
model = zm.Model("y ~ x", data, family="gamma", zeros=zm.Hurdle(), detection_limit=0.1)
before = settings()
fit = model.fit(chains=2, seed=1, progress=False, nuts_sampler="numpyro")
assert_unchanged(before)
assert jax.numpy.ones(1).dtype == "float32"
logp = fit.idata.sample_stats["logp"]
assert (logp != logp.astype("float32")).all()

value = pytensor.tensor.dscalar()
logp = pm.logp(zm.Tweedie.dist(2, 2, 1.5), value).eval({value: 0}, mode="JAX")
assert abs(logp + 2**0.5) < 1e-14
""")


@pytest.mark.extras
def test_importing_needs_no_home(tmp_path):
    (tmp_path / "file").touch()
    flags = f"compiledir={tmp_path / 'compiled'}"
    run("import zeromass", HOME=str(tmp_path / "file"), PYTENSOR_FLAGS=flags)
