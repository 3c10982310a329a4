"""Keeping a gateway running: the doctor, backups and restores."""
