"""The sampler, the PyMC model and the held-out scores are one model, whatever its parts."""

from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from docs.examples.inverse_gaussian import InverseGaussian
from tests.extensions import BetaPrime, Switching
from tests.helpers import numerical_gradient, sampler_target
from tests.strategies import SEEDS
from zeromass.comparison.marginal import Level, Marginal
from zeromass.compiler.target import Target
from zeromass.distributions.evaluation import numpy_function
from zeromass.families import BY_NAME, as_family
from zeromass.inference.posterior import Draws

FAMILIES = {**{name: name for name in BY_NAME}, "own": InverseGaussian(), "two": BetaPrime("~ x")}
ROWS = {
    "none": [],
    "inflated": [zm.Inflated("~ x + (1 | h)")],
    "hurdle": [zm.Hurdle()],
    "events": [zm.Hurdle("~ f", link="poisson")],
}
PROCESSES = {
    "none": [],
    "state": [zm.GroupState("~ z", group="g")],
    "switching": [Switching(group="g", time="year", enter="~ z")],
}
TERMS = ["f", "x:t", "offset(t)", "s(x, k=4)", "(1 | g)", "(1 + x | h)", "series(year)"]


def random_model(family, rows, process, terms, seed):
    rng, family = np.random.default_rng(seed), as_family(FAMILIES[family])
    if not family.has_amounts:
        rows = "none"
    elif (not family.has_zeros and rows == "none") or (family.bounded and rows == "events"):
        rows = "hurdle"
    order = rng.permutation(72)
    g, year = order % 12, order // 24 * (1 + order % 2)
    y = np.ceil(rng.gamma(2, 1, 72)) if family.discrete else rng.gamma(2, 1, 72)
    y = y / (1 + y) if family.largest == 1 else y
    y = (y if family.has_amounts else y > 0) * (rng.random(72) > 0.3) * (g % 4 > 0) * (order > 9)
    columns = {"y": y, "g": g, "h": g // 3, "z": np.sin(g), "year": year}
    columns |= {"f": np.array(list("abcdef"))[rng.permutation(72) % 6], "x": rng.normal(size=72)}
    data = pd.DataFrame(columns | {"t": rng.uniform(0.5, 2, 72), "w": rng.integers(1, 3, 72)})
    takes_exposure = rows in ("none", "inflated") or (rows == "events" and not family.has_zeros)
    takes_exposure &= family.has_amounts and not family.bounded
    return zm.Model(
        f"y ~ {' + '.join(['x', *terms])}",
        data,
        family=family,
        zeros=ROWS[rows] + PROCESSES[process],
        dispersion=rng.choice(["~ 1", "~ x"]) if family.dispersion_name else "~ 1",
        exposure="t" if takes_exposure and rng.random() < 0.5 else None,
        trials=int(y.max()) + 2 if family.takes_trials else None,
        repeats="w",
    )


def held_out(draws, unit):
    """Return each unit's log probability given the other rows and the effects."""
    rows, process = draws.spec.rows, draws.spec.likelihood.process
    levels = {Level(process.group, is_state=True): rows.codes[process.group]} if process else {}
    return Marginal(rows, unit, rows.repeats, levels).scores(draws)[0]


@pytest.mark.slow
@settings(max_examples=8)
@given(
    *(st.sampled_from(list(kinds)) for kinds in (FAMILIES, ROWS, PROCESSES)),
    st.lists(st.sampled_from(TERMS), unique=True, max_size=3),
    SEEDS,
)
@example("two", "events", "switching", ["series(year)", "(1 + x | h)"], 0)
@example("beta_binomial", "hurdle", "state", ["f"], 0)
@example("tweedie", "inflated", "state", ["f", "s(x, k=4)", "offset(t)"], 0)
def test_three_routes_give_one_log_density(family, rows, process, terms, seed):
    model, rng = random_model(family, rows, process, terms, seed), np.random.default_rng(seed)
    target, spec, built = sampler_target(model), model._spec, model.to_pymc()
    point = target.start + rng.normal(0, 0.3, len(target.start))
    value, gradient = target.log_posterior(point)
    by_pymc = numpy_function(built.value_vars, [built.logp(), built.observedlogp])
    logp, log_likelihood = by_pymc(*target.split(point))
    assert value == pytest.approx(logp, abs=1e-6)

    draws = Draws.of(spec, target.report(point[None, None])[0])
    assert held_out(draws, model.data["g"].to_numpy()).sum() == pytest.approx(
        log_likelihood, abs=1e-6
    )
    block = rng.permutation(72) % 5
    rest = Target.build(replace(spec, rows=spec.rows.take(block > 0))).log_posterior(point)[0]
    assert held_out(draws, block)[0] == pytest.approx(value - rest, abs=1e-6)

    differences = numerical_gradient(lambda x: target.log_posterior(x)[0], point)
    assert_allclose(gradient, differences, rtol=1e-5, atol=1e-4)


def test_the_printed_priors_are_those_that_are_sampled(frame):
    model = zm.Model("y ~ x + f + (1 | g)", frame, family="gamma", zeros=zm.Hurdle("~ 1"))
    others = {
        "mean_coef[x]": zm.priors.Normal(0.3, 0.1),
        "shape": zm.priors.LogNormal(0, 0.4),
        "zero_coef[Intercept]": zm.priors.Normal(-1, 0.2),
        "mean_g_sd[Intercept]": zm.priors.HalfNormal(0.7),
    }
    slots = {k: replace(v, prior=others.get(k, v.prior)) for k, v in model._spec.priors.items()}
    model._spec = replace(model._spec, priors=slots)  # As if those were the defaults.
    assert model.priors["prior"][list(others)].tolist() == list(others.values())
    target = sampler_target(model)
    points = target.start + np.random.default_rng(0).normal(0, 0.3, (1, 5, len(target.start)))
    posterior, log_prior = target.report(points)
    at = {name: values.to_numpy()[0] for name, values in posterior.items()}
    centred = at["mean_coef"] @ np.mean(model._spec.rows.parts["mean"].matrix, axis=0)
    values = [centred, *at["mean_coef"].T[1:], np.log(at["shape"]), at["zero_coef"][:, 0]]
    *normals, sd = (prior.parameters for prior in model.priors["prior"])
    expected = sum(stats.norm(*p.values()).logpdf(x) for p, x in zip(normals, values, strict=True))
    expected += stats.halfnorm(0, sd["sigma"]).logpdf(at["mean_g_sd"][:, 0])
    assert np.ptp(log_prior[0] - expected) < 1e-9


def test_no_file_imports_itself_and_no_folder_is_over_a_quarter():
    # import-linter's rule is for siblings, so it would pass a circle through an __init__.py.
    graph = grimp.build_graph("zeromass", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()

    def lines(folder):
        return sum(len(path.read_text().splitlines()) for path in folder.rglob("*.py"))

    package = Path(zm.__file__).parent
    assert (
        max(lines(folder) for folder in package.iterdir() if folder.is_dir()) < lines(package) / 4
    )
