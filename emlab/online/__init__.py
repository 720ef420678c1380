"""Learning from data that arrive in batches, by stepwise EM."""

from emlab.online.learner import OnlineEM

__all__ = ["OnlineEM"]
