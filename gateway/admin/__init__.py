"""The staff pages that touch calls, or stop things."""

from gateway.admin import agents, calls, connectors, sessions  # noqa: F401
