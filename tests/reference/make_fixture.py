"""Write a saved fit that uses most of the format, with predictions to hold later versions to."""

from pathlib import Path

import zeromass as zm
from zeromass.regression.storage import FORMAT_VERSION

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
    fit.save(Path(__file__).with_name(f"fit_format_{FORMAT_VERSION}.nc"), keep=["sample"])
    print(fit.predict()["mean"].iloc[:3].tolist())
