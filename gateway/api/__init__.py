"""The doors through which agents and their applications come in."""
