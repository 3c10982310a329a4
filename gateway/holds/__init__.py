"""Calls that wait for a person or for a second step."""
