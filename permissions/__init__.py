"""Roles, grants, sessions and the decision."""
