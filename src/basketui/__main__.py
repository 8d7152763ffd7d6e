"""Runs the program as `python -m basketui`."""

import sys

from basketui.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
