"""`python -m benchmarks`: rates beside a tuned torch DataLoader. See docs/performance.md."""
