"""The staff pages that give and take access."""

from permissions.admin import explain, grants, matrix, narrowing, review, roles, tools, what_if  # noqa: F401
