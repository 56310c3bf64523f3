"""Folders of numbered images, in which the paths say what is a sequence and what is a key."""
