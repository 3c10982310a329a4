"""The staff's pages: one class for each model, all on `base.BaseAdmin`. Importing a module registers its class."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
