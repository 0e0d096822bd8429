"""The worked models from end to end at a small size, and the claims that their docstrings make.

Those that a notebook fits in full are left to ``test_notebooks.py``.
"""

import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from models import (
    augmentation,
    health_spending,
    insurance,
    mental_health,
    occupancy,
    rainfall_detection,
)

pytestmark = [
    pytest.mark.collection,
    # At the small size, chains are too short for the warning's standard of 400 effective draws.
    pytest.mark.filterwarnings("ignore::zeromass.FitWarning"),
]


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setenv("ZEROMASS_SMALL", "1")


def test_ignoring_a_limit_pulls_p_down_and_still_matches_the_zeros():
    table = rainfall_detection.main()
    ignored, modelled = (table.filter(like=word, axis=0) for word in ("ignored", "modelled"))
    assert (modelled["p"].to_numpy() > (ignored["p"] + 3 * ignored["p_sd"]).to_numpy()).all()
    assert (modelled["truly_dry"] < modelled["recorded_dry"]).all()
    error = np.sqrt(0.25 / (2 * 366))  # One standard error of a share, in a year at two places.
    assert (table["recorded_dry"] - table["zeros_in_data"]).abs().max() < error


def test_people_who_seldom_use_care_also_spend_less():
    summary = health_spending.main(150)["Two-part"].summary()
    assert summary.filter(like="person_zper_corr", axis=0)["eti89_ub"].item() < 0


def test_a_state_accounts_for_who_never_has_therapy():
    fits = mental_health.main(800)
    assert "all_zero_groups" not in fits["Never-users"].check().failed
    assert "zero_covariance" in fits["Plain"].check(group="zper").failed
    chance = mental_health.never_users(fits["Never-users"])["prob_never_user"]
    assert chance[1] < chance[5] < 1


def test_more_populations_are_present_than_seen():
    fit = occupancy.main()
    shares, data, at = occupancy.occupied(fit), fit.model.data, fit.idata["posterior"]
    finding, absent = (
        at[f"{part}_coef"].to_numpy() @ formulaic.model_matrix(terms, data).to_numpy().T
        for part, terms in (("mean", "spp + mined + DOY + DOP"), ("state", "mined"))
    )
    present = {"no": [], "yes": []}
    for rows in data.groupby("site_spp").indices.values():
        # By Bayes' rule, the odds of presence shrink by the chance of missing at every visit.
        odds = special.log_expit(-finding[..., rows]).sum(axis=-1) - absent[..., rows[0]]
        seen = data["detected"].iloc[rows].any()
        present[data["mined"].iloc[rows[0]]].append(1 if seen else special.expit(odds).mean())
    assert_allclose(shares["present"], [np.mean(present[mined]) for mined in shares.index])
    assert (shares["present"] > shares["seen"]).all()
    assert shares.loc["yes", "present"] < shares.loc["no", "present"]


def test_a_users_file_gives_the_simulations_premiums(tmp_path):
    data = insurance.simulate(10_000).rename(columns={"years": "t", "amount": "paid"})
    data.to_csv(path := tmp_path / "policies.csv")
    fit = insurance.main(path, "paid ~ age + area + car", "t")
    classes = data[insurance.FACTORS].drop_duplicates().assign(t=1.0)
    tariff = fit.predict(classes)
    assert ((tariff["mean"] - insurance.truth(classes)["premium"]).abs() < 3.5 * tariff["sd"]).all()


def test_sampling_the_counts_gives_the_same_posterior_more_slowly():
    table = augmentation.main()
    summed, augmented = table.loc["summed"], table.loc["augmented"]
    for moment in ("mean", "sd"):
        error = np.hypot(summed[f"mcse_{moment}"], augmented[f"mcse_{moment}"])
        assert ((summed[moment] - augmented[moment]).abs() < 4 * error).all()
    efficiency = "ess_per_1000_gradients"
    assert (summed[efficiency] > augmented[efficiency])[["phi", "p"]].all()
