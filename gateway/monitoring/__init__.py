"""Watches systems: their health, and their drift from what was imported."""
