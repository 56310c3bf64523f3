#!/usr/bin/env python3
"""The same as `framefeed print-args`."""

import sys

from dataloader.cli import main

if __name__ == "__main__":
    main(["print-args", *sys.argv[1:]], prog_name="framefeed")
