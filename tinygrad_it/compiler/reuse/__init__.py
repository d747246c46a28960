"""When a program may stand for a call. In reading order:

- following, writes, followed: a trace that is stopped before it touches anything unknown;
- hidden, questions: state that no line names, and what a stand-in would answer wrongly;
- kinds, surroundings: what is known, and what was found;
- guards, conditions: whether that is still the same;
- executable, aliases, unrolled: a program made ready to run, and its results put together;
- specializing, specialization, recall: how one is made and used again, for `jit` and for `vmap`.
"""
