"""kb's development tools, which are not installed with it.

`python -m kb_bench` times kb beside its peers, and so do `models`, `tuning` and `host_cost`.
`check` compares it with ONNX and PyTorch on the simulator, and `soak` checks it at length on a GPU.
"""
