"""How the hidden states follow each other, one kind of chain a file. None knows an emission."""

from emlab.dynamics.base import Counts, Dynamics
from emlab.dynamics.driven import Driven
from emlab.dynamics.ending import Ending
from emlab.dynamics.logit import Logit
from emlab.dynamics.markov import Markov
from emlab.dynamics.membership import Membership
from emlab.dynamics.memoryless import Memoryless
from emlab.dynamics.stationary import Stationary

__all__ = [
    "Counts",
    "Driven",
    "Dynamics",
    "Ending",
    "Logit",
    "Markov",
    "Membership",
    "Memoryless",
    "Stationary",
]
