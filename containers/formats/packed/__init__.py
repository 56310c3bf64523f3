"""The packed format: checksummed records in a few large shards. docs/packed.md specifies it.

Nothing that the manifest counts is ever changed, so readers take no lock.
"""
