"""How a session finds its tools: names, descriptions and search, over granted tools only."""
