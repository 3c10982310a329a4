"""The only code that changes the state of a call: `live` on the call path, `moves` everywhere else."""
