"""When a program may stand for a call. In reading order:

- following, writes, followed: a trace that is stopped before it touches anything unknown;
- kinds, surroundings, guards: what is known, what was found, and whether it is still the same;
- executable, aliases, specialization: a program made ready to run, with its guards and its effects.
"""
