"""`reach.yaml`: reading it, applying it and writing it."""
