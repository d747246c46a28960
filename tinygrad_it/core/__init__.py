"""The engine, complete in itself. Read it in this order:

- table: what an operation is;
- rules: the basic operations, each with its derivative;
- graph: what is remembered of a computation, and backpropagation over that;
- operators, tensor: the object that people compute with.

That is enough to train a network. The `Tensor` that users import is a subclass of the one here,
with the rest of NumPy's interface and more checks. Its operations and `backward()` run this code.
"""
