"""The only code that changes the state of a call: `client` on the call path, `transitions` everywhere else."""
