"""`reach test`: files of calls with their expected decisions."""
