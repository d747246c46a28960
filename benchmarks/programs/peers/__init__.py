"""The programs in PyTorch and in JAX. Each starts from the weights of ours."""
