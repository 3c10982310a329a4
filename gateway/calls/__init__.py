"""The stages of a call. `gateway.pipeline` puts them in order."""
