"""Agents, connectors, tools and schema versions."""
