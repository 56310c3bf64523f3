#!/usr/bin/env python3
"""The same as `framefeed format`."""

import sys

from dataloader.cli import main

if __name__ == "__main__":
    main(["format", *sys.argv[1:]], prog_name="framefeed")
