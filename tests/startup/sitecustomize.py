"""Runs first in every interpreter that the tests start, by way of PYTHONPATH.

Searching torch's objects for garbage, as they are imported and again at the exit, takes over a
third of a short script's time. Without torch the exit is left as it is.
"""

import atexit
import gc
import sys

gc.set_threshold(100_000)
atexit.register(lambda: "torch" in sys.modules and gc.freeze())
