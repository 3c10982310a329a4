"""The staff pages that give and take access."""

from permissions.admin import grants, roles, tools  # noqa: F401
