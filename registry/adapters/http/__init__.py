"""The one guarded HTTP client, shared by everything that calls out over HTTP."""
