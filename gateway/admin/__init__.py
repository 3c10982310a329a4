"""The staff pages that touch calls, or stop things."""

from gateway.admin import agents, calls, connectors, dead_letters, quality, sessions, tools  # noqa: F401
