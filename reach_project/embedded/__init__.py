"""The services that `reach` runs by itself, so that a first start needs nothing installed."""
