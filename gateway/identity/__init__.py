"""Tokens that carry a session's identity onward, to other agents and to systems."""
