"""`python -m benchmarks`: framefeed's rates beside other loaders'. See docs/performance.md."""
