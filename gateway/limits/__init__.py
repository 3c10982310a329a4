"""Rate limits, budgets, calls in flight and the cache of reads."""
