"""What one process shares between its calls."""
