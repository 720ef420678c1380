"""Emission families, one a file. A family knows no hidden structure."""

import pkgutil
from importlib import import_module

from emlab.emissions.base import Emission, emission_from_dict, families, family
from emlab.emissions.setting import Setting

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["Emission", "Setting", "emission_from_dict", "families", "family"]
