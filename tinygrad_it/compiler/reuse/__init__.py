"""When a program may stand for a call. In reading order:

- following, writes, followed: a trace that is stopped before it touches anything unknown;
- hidden, questions: state that no line names, and what a stand-in would answer wrongly;
- kinds, surroundings, guards: what is known, what was found, and whether it is still the same;
- executable, aliases, unrolled: a program made ready to run, and its results put together;
- specializing, specialization, recall: how one is made and used again, for `jit` and for `vmap`.
"""
