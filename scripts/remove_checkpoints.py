#!/usr/bin/env python3
"""The same as `framefeed remove-checkpoints`."""

import sys

from dataloader.cli import main

if __name__ == "__main__":
    main(["remove-checkpoints", *sys.argv[1:]], prog_name="framefeed")
