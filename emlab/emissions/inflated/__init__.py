"""Point masses: distribution.py describes them, family.py fits them, and kernels.py has loops."""

from emlab.emissions.inflated.family import Inflated

__all__ = ["Inflated"]
