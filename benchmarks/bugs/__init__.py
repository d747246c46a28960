"""Students' programs with one bug each, and healthy ones, to score `diagnose` and `nn.watch` by.

Each program is a generator. It yields `(model, optimizer)` once they are made, and then each loss
that it has differentiated, so that the scorer can watch it without being part of it.
"""
