"""The staff pages of the registry, and what all such pages are made of.

A package above adds its verbs to a model's pages by subclassing them, and the highest one registers the result.
"""

from registry.admin import staff, versions  # noqa: F401
