"""What a model's code mentions, and what its functions hold without a name."""

import dis
import functools
import re
import site
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice, pairwise
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

_UNREAD = ("shape", "ndim", "size", "dtype", "append", "extend", "update", "setdefault", "clear")
_READS_ANY: tuple[str, ...] = ("getattr", "vars", "__dict__", "__getattribute__", "attrgetter")
_READS_ANY += ("asdict", "astuple", "_asdict")
_IDLE = {"__init__", "__post_init__", "__eq__", "__hash__", "__repr__", "__str__", "extra_repr"}
_IDLE |= {"__annotate_func__"}  # Python 3.14 gives it all of the class
_METHODS: tuple[type, ...] = (property, staticmethod, classmethod, functools.cached_property)
_METHODS += (functools.partialmethod, functools.singledispatchmethod)
_LARGEST_TABLE = 64
RANDOM = re.compile("seed|rng|random|(?<![a-z])rand", re.IGNORECASE)


def is_installed(module: str) -> bool:
    """Whether the module of this name belongs to another library."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    folders = tuple(filter(None, [*site.getsitepackages(), site.getusersitepackages()]))
    return file.startswith(folders) and not is_ours_or_pythons(module)


def is_ours_or_pythons(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("tinygrad_it", "nn")


@functools.lru_cache(1024)
def is_users(module: str) -> bool:
    return not (is_ours_or_pythons(module) or is_installed(module))


def captured(x: Any) -> Iterator[Any]:
    """What a function carries with it."""
    if isinstance(x, functools.partial):
        yield from (x.func, x.args, x.keywords)
    elif isinstance(x, MethodType):
        yield from (x.__self__, x.__func__)
    elif isinstance(x, FunctionType):
        yield from (x.__defaults__, x.__kwdefaults__)
        for cell in x.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
    elif callable(x) and not isinstance(x, type):
        yield getattr(x, "__dict__", {}).get("__wrapped__")  # as by `jit`


class Mentions:
    """The attributes that these objects' functions, and those they call, may read and assign."""

    def __init__(self, objects: Iterable[Any], methods: Container[str] | None = None) -> None:
        self.read: set[str] = set()
        self.assigned: set[str] = set()
        self.skipped: set[str] = set()  # the attributes of classes that are not among `methods`
        self.globals: dict[str, Any] = {}
        todo, seen = [*filter(_may_have_code, objects)], {}
        for x in todo:  # the list grows as we go
            if id(x) in seen:
                continue
            seen[id(x)] = x
            if isinstance(x, FunctionType):
                if is_users(x.__globals__.get("__name__", "")):  # not a wrapper that has its name
                    read, assigned = names_in(x.__code__)
                    self.read |= read
                    self.assigned |= assigned
                    files = {k: sys.modules.get(k) for k in _globals_in(x.__code__, "IMPORT_NAME")}
                    own = _with_imports(files | named_by(x), read)
                    self.globals |= {name: y for name, y in own.items() if y is not None}
                    todo += own.values()
                    todo += taken_by(x)
                todo += filter(callable, captured(x))
            elif isinstance(x, type):
                for base in (base for base in x.__mro__ if is_users(base.__module__)):
                    names = vars(base).keys() - _IDLE
                    wanted = [k for k in names if methods is None or k in methods or k[:2] == "__"]
                    self.skipped |= names.difference(wanted)
                    todo += [vars(base)[k] for k in wanted]
            elif isinstance(x, _METHODS):
                # Which function a dispatcher picks cannot be told, so it may be any method.
                is_open = isinstance(x, functools.singledispatchmethod)
                self.read.add("getattr" if is_open else type(x).__name__)
                todo += [getattr(x, name, None) for name in ("fget", "func", "__func__")]
            else:
                todo += [type(x), *captured(x), *_functions_in(x)]

    def may_read(self, name: Any) -> bool:
        starts = (f"{str(name)[:i]}*" for i in range(1, len(str(name)) + 1))
        return not self.read.isdisjoint((name, *_READS_ANY, *starts))

    def may_read_item(self, name: Any, key: Any) -> bool:
        """Of the dict in the attribute `name`: by that key, or in any way but by a literal one."""
        return f"{name}[{key}]" in self.read or self.may_read(f"{name}[]")


def _functions_in(x: Any) -> Iterable[Any]:
    """Those of a table or a record, and the tables inside it, unless it is a data set."""
    if not callable(x) and (type(x) is SimpleNamespace or is_users(type(x).__module__)):
        x = x if isinstance(x, dict | list | tuple) else getattr(x, "__dict__", ())
    parts = x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else ()
    return parts if len(parts) <= _LARGEST_TABLE else filter(callable, parts)


def _with_imports(named: dict[str, Any], read: frozenset[str]) -> dict[str, Any]:
    """Also what is taken from the user's other files, as in `utils.scaled(x)`."""
    files = [x for x in named.values() if type(x) is ModuleType]
    for file in files:  # the list grows as we go
        if is_users(file.__name__):
            own = {name: vars(file)[name] for name in sorted(read & vars(file).keys())}
            files += [x for x in own.values() if type(x) is ModuleType and x not in files]
            named = own | named
    return named


def _may_have_code(x: Any) -> bool:
    """Of the user's: a weight or a built-in layer has none."""
    return not type(x).__module__.startswith(("nn.", "tinygrad_it.tensors"))


def reached(objects: list[Any], start: Iterable[str] = ("forward",)) -> Mentions:
    """What the methods of these names may mention, and those that they lead to."""
    methods, objects = set(start), [*filter(_may_have_code, objects)]
    while more := {*filter((code := Mentions(objects, methods)).may_read, code.skipped)}:
        methods |= more
    return code


@functools.lru_cache(1024)
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names that it reads, and the attributes that it assigns.

    To read back what it has just assigned tells it nothing about the past, and does not count.
    Nor does it to append to a list. A name comes with "name[key]" or "name[]", for how it is read.
    """
    read, assigned, fresh = set[str](), set[str](), set[Any]()
    steps = list(dis.get_instructions(code))
    for i, (before, step) in enumerate(pairwise(steps)):
        if step.is_jump_target or step.opname == "PUSH_EXC_INFO":
            fresh.clear()
        is_on_variable = "LOAD_FAST" in before.opname or before.opname == "LOAD_DEREF"
        owner = before.argval if is_on_variable else object()
        place = owner[-1] if type(owner) is tuple else owner, step.argval
        if step.opname == "STORE_ATTR":
            assigned.add(step.argval)
            fresh.add(place)
        elif step.opname == "LOAD_GLOBAL" and step.argval == "getattr":
            rest = dropwhile(lambda x: x.opname == "LOAD_ATTR", steps[i + 3 :])  # as in `self.fc`
            read |= _looked_up(steps[i + 2], *islice(rest, 2))
        elif (
            step.opcode in dis.hasname and place not in fresh and not _appends(steps[i + 2 : i + 5])
        ):
            read |= {step.argval, *[f"{step.argval}[{key}]" for key in _keys(steps, i + 2)]}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read |= names_in(inner)[0]
            assigned |= names_in(inner)[1]
        elif isinstance(inner, str) and "hasattr" in read:
            read.add(inner)
    return frozenset(read), frozenset(assigned)


def named_by(function: FunctionType) -> dict[str, Any]:
    """Its globals. To a method, the variables of a function around its class are globals too."""
    code = function.__code__
    found = {name: function.__globals__.get(name) for name in _globals_in(code)}
    is_method = "." in code.co_qualname.rpartition("<locals>.")[2]
    return found | variables_of(function) if is_method else found


def variables_of(function: FunctionType) -> dict[str, Any]:
    """Those of its closure that it computes with."""
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name != "__class__" and name in _globals_in(code, "LOAD_DEREF"):
            with suppress(ValueError):  # not assigned yet
                found[name] = cell.cell_contents
    return found


def taken_by(function: FunctionType) -> list[Any]:
    """Its defaults and variables, but no log. Of a library's, only the functions that it wraps."""
    if not is_users(function.__globals__.get("__name__", "")):
        return [*filter(callable, captured(function))]
    named = (function.__kwdefaults__ or {}) | variables_of(function)
    return [*(function.__defaults__ or ()), *named.values()]


@functools.lru_cache(1024)
def _globals_in(code: CodeType, load: str = "LOAD_GLOBAL") -> frozenset[str]:
    """The globals that it computes with: not one that it only adds to, or asks for its shape."""
    steps, names = list(dis.get_instructions(code)), set[str]()
    for i, step in enumerate(steps):
        if step.opname == load and steps[i + 1].argval not in _UNREAD:
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            # The steps of `log[key].append(x)` and of `log[key] = x` begin where `log` does.
            if not any(
                (x.opname == "STORE_SUBSCR" or x.argval in ("append", "extend"))
                and x.positions
                and (x.positions.lineno, x.positions.col_offset) == start
                for x in steps[i + 1 : i + 12]
            ):
                names.add(step.argval)
    inner = (_globals_in(x, load) for x in code.co_consts if isinstance(x, CodeType))
    return frozenset(names).union(*inner)


def _appends(steps: list[dis.Instruction]) -> bool:
    """Whether they begin with `.append` or `["loss"].append`."""
    at = 2 if steps and steps[0].opname == "LOAD_CONST" else 0
    is_method = len(steps) > at and steps[at].opname in ("LOAD_ATTR", "LOAD_METHOD")
    return is_method and steps[at].argval == "append"


def _keys(steps: list[dis.Instruction], at: int) -> list[str]:
    """By which the steps from `at` on read a dict, or a variable that they give it to."""
    if at >= len(steps) or steps[at].opname != "STORE_FAST":
        return [_literal_key(steps[at : at + 4])]
    name, keys = steps[at].argval, []
    for i, step in enumerate(steps, 1):
        loaded = step.argval if type(step.argval) is tuple else (step.argval,)
        if "LOAD_FAST" in step.opname and name in loaded:
            keys.append("" if name in loaded[:-1] else _literal_key(steps[i : i + 4]))
    return keys


def _literal_key(steps: list[dis.Instruction]) -> str:
    """The k, if they begin with `["k"]`, `.get("k")` or `.get("k", default)`."""
    is_get = bool(steps) and steps[0].opcode in dis.hasname and steps[0].argval == "get"
    then = r"(LOAD_(CONST|SMALL_INT) )?(PRE)?CALL" if is_get else r"BINARY_SUBSCR|\[\]"
    words = " ".join("[]" if x.argrepr == "[]" else x.opname for x in steps[is_get:])
    return str(steps[is_get].argval) if re.match(f"LOAD_CONST ({then})", words) else ""


def _looked_up(*steps: dis.Instruction) -> set[str]:
    """What these arguments of `getattr` may read: "layer*" for f"layer{i}", or else anything."""
    if steps[0].opname == "LOAD_GLOBAL" and steps[0].argrepr == steps[0].argval:  # as from `np`
        return set()
    if len(steps) == 3 and steps[0].opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
        name, then = steps[1].argval, steps[2]
        is_name = steps[1].opname == "LOAD_CONST" and isinstance(name, str) and name.isidentifier()
        if is_name and then.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            is_literal = then.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            has_default = is_literal and not isinstance(then.argval, str)
            is_whole = has_default or "CALL" in then.opname
            return {name, f"{name}[]", "hasattr"} if is_whole else {name, f"{name}*"}
    return {"getattr"}


@functools.lru_cache(1024)
def drawn_in(code: CodeType) -> frozenset[str]:
    """The attributes that it sets or fills by a call, with something named like a generator.

    To miss one is safe: it then counts as a setting, and a load that finds another raises.
    """
    drawn, used, is_call, branch_end = set[str](), set[str](), False, 0
    has_ended = False
    for before, step in pairwise(dis.get_instructions(code)):
        if has_ended and step.starts_line:  # a new statement
            used, is_call, has_ended = set(), False, False
        names = step.argval if type(step.argval) is tuple else (step.argval,)
        if re.match("SWAP LOAD|BUILD_TUPLE UNPACK", f"{before.opname} {step.opname}"):
            used = set()  # of `a, b = x, y`, only one may be drawn
        is_random = any(name in drawn or (is_call and RANDOM.search(name)) for name in used)
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE")):
            used |= {*names} - {*code.co_varnames[:1]}
        elif step.opname.startswith(("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")):
            used.add(f".{step.argval}")
        elif step.opname.startswith("CALL"):
            is_call = True
        elif step.opname.startswith("POP_JUMP") and is_random and "NONE" not in step.opname:
            branch_end = max(branch_end, step.argval)
        elif step.opname == "JUMP_FORWARD" and step.offset < branch_end:  # over the `else`
            branch_end = step.argval
        elif step.opname.startswith(("STORE", "POP_TOP", "RAISE")):
            if step.opname == "POP_TOP":  # as in `rng.shuffle(self.order)`
                drawn |= used if is_random and used & {".shuffle", ".append"} else set()
            elif is_random or step.offset < branch_end:
                drawn.add(f".{names[0]}" if step.opname == "STORE_ATTR" else str(names[0]))
            has_ended = True
    return frozenset(name[1:] for name in drawn if name[0] == ".")
