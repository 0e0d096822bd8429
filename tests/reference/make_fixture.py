"""Write a saved fit that uses most of the format, with predictions to hold later versions to."""

import json
from pathlib import Path

import zeromass as zm
from zeromass.io.storage import FORMAT_VERSION


def path_of(format_version, data=True):
    return Path(__file__).with_name(f"fit_format_{format_version}{'' if data else '_alone'}.nc")


if __name__ == "__main__":
    data = zm.datasets.salamanders().query("spp in ['DM', 'GP']")
    model = zm.Model(
        "count ~ mined + s(DOY, k=4) + (1 + Wtemp | site)",
        data,
        family="negative_binomial",
        zeros=[zm.Inflated(), zm.GroupState(group="site_spp")],
        priors={"shape": zm.priors.Gamma(2, 1)},
    )
    fit = model.fit(draws=50, chains=2, seed=1)
    path = path_of(FORMAT_VERSION)
    fit.save(path, keep=["sample"])
    fit.save(path_of(FORMAT_VERSION, data=False), data=False)
    path.with_suffix(".json").write_text(json.dumps(fit.predict()["mean"].iloc[:3].tolist()) + "\n")
