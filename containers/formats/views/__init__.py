"""Stores that show another store with one change."""
