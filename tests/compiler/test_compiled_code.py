"""Compiled loops against NumPy, and the caches of machine code against compiling afresh."""

import importlib
import pkgutil
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.extending import is_jitted
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.link.numba import cache as pytensor_cache
from scipy import sparse

import zeromass as zm
from tests.helpers import sampler_target
from zeromass.compiler import compilation
from zeromass.compiler.compilation import _fingerprint, compile_log_posterior
from zeromass.distributions import lowering
from zeromass.distributions.bulk import bulk_function
from zeromass.distributions.evaluation import numpy_function
from zeromass.distributions.kernel import compiler, disk
from zeromass.distributions.ops import kernel_rows
from zeromass.zeros.likelihood import Likelihood

PACKAGE = Path(zm.__file__).parent


def edges(block):
    return [2, block - 1, block, block + 1, 2 * block + 3]


def squared_sums(axis, on_compile=lambda: None):
    v = pt.dmatrix()
    compiled = compile_log_posterior((v.sum(axis=axis) ** 2).sum(), [v], [(2, 2)], on_compile)
    value, gradient = compiled(np.array([1.0, 2, 3, 4]))
    return [value, *gradient]


def test_graphs_that_differ_in_an_axis_get_their_own_code_in_memory_and_on_disk(monkeypatch):
    expected = [[52, 8, 12, 8, 12], [58, 6, 6, 14, 14]]
    assert [squared_sums(axis) for axis in (0, 1)] == expected
    assert [squared_sums(axis, pytest.fail) for axis in (0, 1)] == expected
    monkeypatch.setattr(compilation, "_compiled", {})
    assert [squared_sums(axis, pytest.fail) for axis in (0, 1)] == expected


def with_gradient(factor):
    x = pt.dmatrix()
    return OpFromGraph([x], [x + 1], pullback=lambda inputs, outputs, g: [factor * g[0]])


def inner(function):
    x = pt.dmatrix()
    return OpFromGraph([x], [function(x)])


LONG = np.arange(5000.0)
STEPS = [
    *(lambda v, a=a: v + v.sum(axis=a) for a in (0, 1, None)),
    *(lambda v, a=a: v * v.max(axis=a) for a in (0, 1)),
    *(lambda v, a=a: v.cumsum(axis=a) for a in (0, 1)),
    *(lambda v, a=a: pt.special.softmax(v, axis=a) for a in (0, 1)),
    *(lambda v, a=a: v + pt.logsumexp(v, axis=a) for a in (0, 1)),
    *(lambda v, a=a: v + pt.concatenate([v, 2 * v], axis=a)[1:, 1:].sum() for a in (0, 1)),
    *(lambda v, c=c: v + np.float64(c) for c in (0.1, 0.1 + 1e-12)),
    *(lambda v, k=k: v + pt.as_tensor(np.where(k == LONG, 0, LONG)).sum() for k in (2500, 2501)),
    *(lambda v, d=d: v.astype(d).astype("float64") for d in ("float32", "int64")),
    lambda v: v.T,
    lambda v: v[::-1],
    lambda v: v[:, ::-1],
    lambda v: v[0].inc(1.0),
    lambda v: v[0].set(1.0),
    *(lambda v, k=k: pytensor.sparse.dot(sparse.csr_matrix(k * np.eye(2)), v) for k in (1, 2)),
    inner(pt.sin),
    inner(pt.cos),
]
chains = st.lists(st.sampled_from(STEPS), min_size=1, max_size=2)


def key(steps):
    v = result = pt.dmatrix()
    for step in steps:
        result = step(result)
    return _fingerprint([v], result, "")


def test_each_step_has_a_key_of_its_own():
    assert len({key([step]) for step in STEPS} - {None}) == len(STEPS)


@given(chains, chains)
def test_keys_are_equal_just_for_equal_graphs(first, second):
    assert key(first) == key(first)
    assert (key(first) == key(second)) == (first == second)


def test_what_cannot_be_described_gets_no_key():
    class Mine(ps.Exp):
        pass

    v = pt.dmatrix()
    assert _fingerprint([v], with_gradient(2)(v), "") is None
    assert _fingerprint([v], pt.elemwise.Elemwise(Mine())(v), "") is None


def test_models_share_code_but_not_data(frame, monkeypatch):
    models = [
        zm.Model("y ~ x", data, priors={"phi": zm.priors.Gamma(shape, 1)})
        for data, shape in ((frame, 2), (frame[:100], 5))
    ]
    targets = [sampler_target(model) for model in models]
    assert targets[0].log_posterior.function is targets[1].log_posterior.function
    for target in targets:
        point = target.start + 0.2
        plain = target._model.logp()
        expected = numpy_function(target._model.value_vars, plain)(*target.split(point))
        assert target.log_posterior(point)[0] == pytest.approx(expected, rel=1e-12)


def test_the_hash_covers_every_compiled_function_and_no_plot(tmp_path):
    covered = disk.compiled_sources(PACKAGE)
    for module in pkgutil.walk_packages([str(PACKAGE)], "zeromass."):
        optional = "jax_backend" in module.name
        for item in () if optional else vars(import_module(module.name)).values():
            if is_jitted(item) and item.__module__.startswith("zeromass"):
                assert Path(item.py_func.__code__.co_filename) in covered
    assert not [path for path in PACKAGE.rglob("*.py") if "cache=True" in path.read_text()]

    copy = tmp_path / "zeromass"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    hashes = [disk.source_hash(copy)]
    for name in ("plots/fit.py", "compiler/engine.py", "inference/nuts.py", "comparison/psis.py"):
        with (copy / name).open("a") as file:
            file.write("EDITED = True\n")
        hashes.append(disk.source_hash(copy))
    assert hashes[0] == hashes[1] == compiler.SOURCE_HASH
    assert len(set(hashes)) == 4


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGE = [lambda content: b"", lambda content: content[: len(content) // 2], flip_a_bit]


def damage(folder, pattern, change):
    paths = list(folder.rglob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(change(path.read_bytes()))


@pytest.fixture
def load_double(tmp_path, monkeypatch):
    """Import a small compiled function afresh, with its cache in the test's folder."""
    source = "from zeromass.distributions.kernel.compiler import cached\n"
    (tmp_path / "doubling.py").write_text(source + "@cached\ndef double(x): return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def compilations():
        double = importlib.import_module("doubling").double
        assert double(21) == 42
        del sys.modules["doubling"]
        return len(double.stats.cache_misses)

    return compilations


def test_a_damaged_file_of_numbas_is_compiled_again_and_replaced(load_double, tmp_path):
    assert [load_double(), load_double()] == [1, 0]
    for pattern, changes in (("*.nbc", DAMAGE), ("*.nbi", DAMAGE[:2])):
        for change in changes:
            damage(tmp_path, pattern, change)
            assert [load_double(), load_double()] == [1, 0]


def test_code_runs_uncached_with_nowhere_to_write(load_double, tmp_path, monkeypatch):
    # A file in a folder's place stops even an administrator from writing there.
    (tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    assert [load_double(), load_double()] == [1, 1]


@pytest.mark.extras
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damaged_files_of_pytensors_are_compiled_again(pattern, tmp_path, monkeypatch):
    monkeypatch.setattr(pytensor_cache, "NUMBA_CACHE_PATH", tmp_path)

    def compilations():
        calls = []
        monkeypatch.setattr(compilation, "_compiled", {})
        assert squared_sums(0, lambda: calls.append(1)) == [52, 8, 12, 8, 12]
        return len(calls)

    assert compilations() == 1
    damage(tmp_path, pattern, DAMAGE[0])
    assert [compilations(), compilations()] == [1, 0]


UNARY = [
    *(pt.neg, pt.sqr, pt.abs, pt.sin, pt.tanh, pt.sigmoid),
    *(lambda a, f=f: f(pt.tanh(a)) for f in (pt.exp, pt.expm1, pt.erfcx)),
    *(lambda a, f=f: f(a * a + 0.1) for f in (pt.log, pt.log1p, pt.gammaln, pt.psi, pt.sqrt)),
]
BINARY = [
    *(pt.add, pt.sub, pt.mul, pt.maximum, pt.minimum),
    lambda a, b: a / (b * b + 1),
    lambda a, b: (a * a + 1) ** pt.tanh(b),
    lambda a, b: pt.switch((a > 0.1) & (b <= 0.3), a, -2.5),
    lambda a, b: (a < b).astype("float64") - ((a >= 1) | (b < -1)),
    lambda a, b: (a > 0.1) + (b > 0.2),
    lambda a, b: (a > 0.1) * (b > 0.2),
]
SHAPES = {"full": (None, None), "by_draw": (None, 1), "by_row": (1, None), "one": (1, 1)}


def expressions(inputs, seed, with_kernel):
    """Return every operation once, on operands chosen among the inputs and earlier results."""
    rng, pool = np.random.default_rng(seed), list(inputs.values())
    for k in rng.permutation(len(UNARY + BINARY)):
        first, second = (pool[k] for k in rng.choice(min(len(pool), 8), 2, replace=False))
        result = UNARY[k](first) if k < len(UNARY) else BINARY[k - len(UNARY)](first, second)
        pool.append(result.astype("float64"))
    if with_kernel:
        y, mean = pt.maximum(inputs["by_row"], 0), pt.exp(inputs["full"])
        pool.append(kernel_rows("logpdf", y, mean, pt.exp(inputs["by_draw"]), 1.5) + pool[-1])
    return pool[len(inputs) :]


@pytest.mark.parametrize("seed", range(4))
def test_lowered_expressions_equal_numpys_across_the_ends_of_blocks(seed):
    with_kernel, rng = seed == 0, np.random.default_rng(seed)
    scalars = {name: pt.dscalar(name) for name in SHAPES}
    lowered = bulk_function(scalars, SHAPES, expressions(scalars, seed, with_kernel))
    tensors = {name: pt.tensor(name, shape=shape) for name, shape in SHAPES.items()}
    plain = numpy_function(list(tensors.values()), expressions(tensors, seed, with_kernel))
    for rows in edges(lowering._LONG_BLOCK if with_kernel else lowering._BLOCK):
        arrays = {name: rng.normal(size=(a or 2, b or rows)) for name, (a, b) in SHAPES.items()}
        arrays["full"][1, -1] = np.nan
        expected = [np.broadcast_to(result, (2, rows)) for result in plain(*arrays.values())]
        assert_allclose(lowered(arrays), expected, rtol=1e-9, atol=1e-10)


def quantities(likelihood, inputs):
    names = "log_density log_recorded_zero log_survival prob_zero mean variance mean_if_positive"
    return [likelihood.express(name, inputs) for name in names.split()]


@pytest.mark.parametrize("family", ["Tweedie", "Poisson", "NegativeBinomial", "Gamma", "LogNormal"])
def test_each_familys_quantities_are_the_same_compiled(family):
    family, rng = getattr(zm.families, family)(), np.random.default_rng(0)
    likelihood = Likelihood(family, (zm.Inflated() if family.has_zeros else zm.Hurdle(),))
    block = lowering._LONG_BLOCK if family.name == "tweedie" else lowering._BLOCK
    for rows in (3, block + 1):
        inputs = {name: rng.normal(size=(2, rows)) for name in ("mean", "zero")}
        inputs |= {"dispersion": rng.normal(size=(2, 1)), "p": np.array([[1.3], [1.7]])}
        inputs |= {"y": rng.poisson(2, (1, rows)) + 1.0, "log_exposure": rng.normal(size=(1, rows))}
        results = [likelihood.evaluate(quantities, inputs, way) for way in (True, False)]
        assert_allclose(*results, rtol=1e-9, atol=1e-12)
