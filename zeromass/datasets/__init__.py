"""Three real data sets with many zeros. Each function's docstring credits its source."""

from importlib.resources import as_file, files

import numpy as np
import pandas as pd

__all__ = ["health_spending", "rainfall", "salamanders"]


def _read(name: str) -> pd.DataFrame:
    with as_file(files(__name__) / f"{name}.csv.gz") as path:
        return pd.read_csv(path)


def rainfall() -> pd.DataFrame:
    """Return daily precipitation in Seattle and New York, 2012 to 2015: 2,922 rows, 63% zeros.

    Returns
    -------
    DataFrame
        ``location``, ``date``, ``precipitation`` (mm), ``temp_max`` and ``temp_min`` (°C),
        ``wind`` (m/s), ``month`` (``m01`` to ``m12``), ``year_month``, and ``sin1`` and ``cos1``,
        the sine and cosine of 2 pi times the day of the year over 365.25.

    Notes
    -----
    From NOAA's Climate Data Online, a work of the US government in the public domain, as
    prepared by the Vega project (``weather.csv`` in vega-datasets 3.3.1).
    """
    data = _read("rainfall")
    date = pd.to_datetime(data["date"])
    angle = 2 * np.pi * date.dt.day_of_year / 365.25
    months = {"month": date.dt.strftime("m%m"), "year_month": date.dt.strftime("%Y-%m")}
    return data.assign(date=date, **months, sin1=np.sin(angle), cos1=np.cos(angle))


def health_spending() -> pd.DataFrame:
    """Return yearly health spending of 5,912 people in the RAND experiment: 20,190 rows.

    Returns
    -------
    DataFrame
        ``zper`` (person), ``year`` (of the study) and ``site``. The responses ``meddol``
        (medical spending in dollars, 22% zeros), ``mentdol`` (outpatient psychotherapy, 97%
        zeros) and ``mdvis`` (visits to a doctor, 31% zeros). ``logc`` (log of 1 + the
        coinsurance percentage), ``idp`` (individual deductible plan), ``physlm`` (physical
        limitation), ``disea`` (chronic diseases), ``xage`` (age), ``female`` and ``child``.

    Notes
    -----
    From the RAND Corporation's Health Insurance Experiment, as used by Cameron and Trivedi
    (2005) and distributed by statsmodels, which gives it as public domain.
    """
    return _read("health_spending")


def salamanders() -> pd.DataFrame:
    """Return counts of salamanders in 23 streams, four visits each: 644 rows, 60% zeros.

    Returns
    -------
    DataFrame
        ``count``, ``site``, ``spp`` (species or life stage), ``site_spp`` (both), ``sample``
        (the visit), ``mined`` (below mountaintop mining), and the standardised ``cover``,
        ``DOP`` (days since precipitation), ``Wtemp`` (water temperature) and ``DOY`` (day of year).

    Notes
    -----
    From Price, Muncy, Bonner, Drayer and Barton (2016), doi:10.5061/dryad.5m8f6, reported as
    CC0 at Dryad, in the layout that glmmTMB uses.
    """
    return _read("salamanders")
