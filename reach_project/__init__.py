"""Assembly: settings, URLs, servers and the `reach` command."""
