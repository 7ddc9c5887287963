"""Whole networks under kb, beside eager PyTorch and torch.compile. See docs/benchmarks.md."""
