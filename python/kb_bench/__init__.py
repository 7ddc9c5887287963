"""Times kb's Programs beside PyTorch, cuBLAS, CUB and Triton, all with one ruler."""
