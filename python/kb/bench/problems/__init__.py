"""`kb bench` on problems in KernelBench's format. docs/benchmarks.md is the manual."""
