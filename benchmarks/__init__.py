"""Speed of hepfit beside its peers. Run with `python -m benchmarks`."""
