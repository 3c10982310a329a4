"""What staff and applications do to calls from outside the pipeline."""
