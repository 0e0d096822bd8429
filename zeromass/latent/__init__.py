"""Latent terms: normal effects in a linear predictor, with a file for each kind."""

from zeromass.latent.base import LatentTerm
from zeromass.latent.group_effects import GroupEffects
from zeromass.latent.smooth import Smooth

__all__ = ["GroupEffects", "LatentTerm", "Smooth"]
