"""Searching over specs, on Optuna."""
