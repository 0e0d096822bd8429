"""What the worked models share."""

import os

import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

import zeromass as zm
from zeromass.priors import Prior


def size[T](full: T, small: T) -> T:
    """Return ``small`` if ``ZEROMASS_SMALL=1`` is in the environment, as it is in the tests."""
    return small if os.environ.get("ZEROMASS_SMALL") == "1" else full


def show(title: str, *results: object) -> None:
    """Print results under a heading."""
    plain = [
        result.to_string(float_format="{:.4g}".format) if type(result) is pd.DataFrame else result
        for result in results
    ]
    print(f"\n===== {title} =====", *plain, sep="\n\n", flush=True)


def fit_each(models: dict[str, zm.Model], draws: int = 1000) -> dict[str, zm.Fit]:
    """Fit each model, quietly and with a fixed seed."""
    draws = size(draws, 250)
    return {name: model.fit(draws, seed=1, progress=False) for name, model in models.items()}


def declare(name: str, prior: Prior, **options: object) -> TensorVariable:
    """Add a variable with one of our priors to a hand-written PyMC model."""
    return getattr(pm, type(prior).__name__)(name, **prior.parameters, **options)
