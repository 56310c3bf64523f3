"""Bytes to arrays, one module per kind of file. Codecs know nothing of paths or frames."""
