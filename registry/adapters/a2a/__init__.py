"""Delegation to another agent over A2A."""
