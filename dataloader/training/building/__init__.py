"""From JSON files and arguments to specs, and from specs to a trainer."""
