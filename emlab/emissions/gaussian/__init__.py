"""Gaussian: distribution.py describes it, family.py fits it, and kernels.py has its loops."""

from emlab.emissions.gaussian.family import Gaussian

__all__ = ["Gaussian"]
