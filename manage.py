#!/usr/bin/env python
"""The same commands as `reach`."""

from reach_project.cli import main

if __name__ == "__main__":
    main()
