import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import zeromass as zm
from zeromass import priors
from zeromass.specification.pymc_model import draw_prior


def test_the_table_lists_what_can_be_set(frame):
    model = zm.Model("y ~ x + f + (1 + x | g)", frame, priors={"p": priors.Uniform(1.2, 1.8)})
    assert model.priors.loc["p", "source"] == "user"
    slope = model.priors.loc["mean_coef[x]", "prior"]
    assert slope.parameters["sigma"] == pytest.approx(2.5 / frame["x"].std(ddof=0))
    assert model.priors.loc["mean_coef[f[T.b]]", "prior"].parameters["sigma"] == pytest.approx(2.5)
    assert all(name in repr(model) for name in ("mean_g_sd[x]", "mean_g_corr", "phi", "Uniform"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mean_coef[z]": priors.Normal()}, r"matches nothing.*'mean_coef\[x\]'.*'phi'.*'p'"),
        ({"shape": priors.Normal()}, "matches nothing"),
        ({"p": priors.Beta(2, 2)}, "has no mass"),
        ({"p": 1.5}, "zm.priors"),
        ({"phi": priors.LKJ()}, "correlations take"),
        ({"phi": priors.Gamma(1, 1), "dispersion_coef": priors.Normal()}, "one parameter"),
    ],
)
def test_refusals(frame, given, message):
    with pytest.raises(zm.ModelError, match=message):
        zm.Model("y ~ x", frame, priors=given)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: priors.Normal(0, -1), "Normal's sigma must be a finite number above 0, not -1"),
        (lambda: priors.Uniform(2, 1), r"lower \(2\) must be below its upper \(1\)"),
        (lambda: priors.Gamma(2), "Gamma's beta must be a finite number above 0, not None"),
        (lambda: priors.Normal("a"), "Normal's mu must be a finite number, not 'a'"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(zm.ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("StudentT", {"nu": 3, "mu": 1, "sigma": 2}),
        ("Exponential", {"scale": 2}),
        ("Gamma", {"mu": 2, "sigma": 0.5}),
        ("InverseGamma", {"mu": 2, "sigma": 0.5}),
        ("Beta", {"mu": 0.3, "sigma": 0.1}),
    ],
)
def test_parameters_mean_what_they_do_in_pymc(name, parameters):
    ours = getattr(pm, name).dist(**getattr(priors, name)(**parameters).parameters)
    values = [
        pm.logp(law, 0.4).eval(mode="FAST_COMPILE")
        for law in (ours, getattr(pm, name).dist(**parameters))
    ]
    assert_allclose(*values, rtol=1e-5)


def test_users_priors_are_on_the_parameters_in_the_datas_units(frame):
    given = {
        "mean_coef[Intercept]": priors.Normal(3, 0.5),
        "mean_coef[x]": priors.Uniform(-0.01, 0.02),
        "phi": priors.Gamma(3, 0.1),
        "p": priors.Normal(1.8, 0.3),
        "mean_g_sd[Intercept]": priors.Exponential(2),
        "mean_g_var[x]": priors.InverseGamma(3, 1e-4),
        "mean_g_corr": priors.LKJ(3),
    }
    data = frame.assign(x=500 + 30 * frame["x"], y=1000 * frame["y"])
    draws = draw_prior(
        zm.Model("y ~ x * f + (1 + x + t | g)", data, priors=given)._spec, 1500, 0
    ).isel(chain=0)
    expected = [
        (draws["mean_coef"].sel(mean_term="Intercept"), stats.norm(3, 0.5)),
        (draws["mean_coef"].sel(mean_term="x"), stats.uniform(-0.01, 0.03)),
        (draws["phi"], stats.gamma(3, scale=10)),
        (draws["p"], stats.truncnorm(-8 / 3, 2 / 3, 1.8, 0.3)),
        (draws["mean_g_sd"][:, 0], stats.expon(scale=0.5)),
        (draws["mean_g_sd"][:, 1] ** 2, stats.invgamma(3, scale=1e-4)),
        # Every correlation of an LKJ(eta) matrix of size k is a Beta(eta - 1 + k / 2) on (-1, 1).
        *((pair, stats.beta(3.5, 3.5, -1, 2)) for pair in draws["mean_g_corr"].T),
        (draws["mean_g_effect"][:, 4, 2] / draws["mean_g_sd"][:, 2], stats.norm()),
    ]
    for values, law in expected:
        assert stats.kstest(values.to_numpy(), law.cdf).pvalue > 1e-3
