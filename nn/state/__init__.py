"""The one owner of what a model's state is: what is trained, what is saved, and what a load sets.

- mentions: what the model's code reads and assigns;
- members, homes: what a model holds, and which models hold a weight;
- layouts: how Python data is written down;
- assignments, losing: the places where a weight or data would be lost, which are errors;
- building: what `__init__` made, which tells settings from what was learnt;
- fixed: what a load can only compare: functions, globals and other libraries' objects;
- notes: a state dict's items, and what it says beside them;
- reading, contents: what one model computes with, and `State`, which decides all of that for it;
- saving: taking a state out;
- matching, loading: whether a state fits a model, and putting it there;
- writes: those into a state dict, which do not reach the model;
- copying: a deep copy, whose functions use the copy.
"""
