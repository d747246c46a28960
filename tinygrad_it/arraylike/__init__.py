"""The rest of an ndarray's interface, which Tensors, symbols and traced values share."""
