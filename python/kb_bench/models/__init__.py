"""Whole networks under kb, beside eager PyTorch and torch.compile. docs/pytorch.md has the use."""
