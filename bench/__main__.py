"""Every benchmark, each in a process and a gateway of its own. `python -m bench NAME ...` runs some."""

import subprocess
import sys

for name in sys.argv[1:] or [
    "peer",
    "calls",
    "mcp",
    "dispatch",
    "neighbour",
    "scale",
    "sql",
    "files",
    "search",
    "replies",
    "leaks",
    "policy",
    "audit",
    "idle",
]:
    subprocess.run([sys.executable, "-m", f"bench.{name}"], check=True)
