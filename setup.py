"""For tools that still look for this file. The configuration is in pyproject.toml."""

from setuptools import setup

setup()
