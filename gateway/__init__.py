"""The execution endpoint: the doors, the pipeline, the ledger and the workers."""
