"""`reach demo`: a sample company, and a guided first approval."""
