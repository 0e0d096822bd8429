"""Latent terms: normal effects in a linear predictor, with a file for each kind."""

from zeromass.latent.areas import Areas
from zeromass.latent.base import LatentTerm
from zeromass.latent.field import Field
from zeromass.latent.group_effects import GroupEffects
from zeromass.latent.sequential.process import Process
from zeromass.latent.sequential.term import Sequential
from zeromass.latent.series import AR1, RandomWalk
from zeromass.latent.smooth import Smooth

__all__ = [
    "AR1",
    "Areas",
    "Field",
    "GroupEffects",
    "LatentTerm",
    "Process",
    "RandomWalk",
    "Sequential",
    "Smooth",
]
