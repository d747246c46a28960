"""Runs a reader's program under Pyodide, and makes the views of its graph.

The build installs this as `tinygrad_it.playground`. The views take their names from the nearest
frames outside the engine, and those must be the program's.
"""

import contextvars
import functools
import json
import linecache
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import tinygrad_it as ti
from tinygrad_it.pictures import Picture, draw

PROGRAM = "program.py"
FOLDER = Path.home()
_MOST_FILES = 20
_views: dict[str, Any] = {}  # of the graph that was drawn last


@functools.wraps(draw)
def _draw_and_show(t: ti.Tensor, **options: Any) -> Picture:
    picture = draw(t, **options)
    _views.update(picture=picture, derivation=ti.explain(t), diagnosis=ti.diagnose(t))
    return picture


def run(source: str) -> str:
    """What the page shows, as JSON."""
    os.chdir(FOLDER)
    (FOLDER / PROGRAM).write_text(source, "utf-8")
    linecache.clearcache()
    _views.clear()
    ti.draw = _draw_and_show
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = PROGRAM
    before = _files()
    result = {"error": _attempt(lambda: exec(compile(source, PROGRAM, "exec"), vars(main)))}
    trouble = _attempt(lambda: result.update(_shown(main)))
    result["error"] = result["error"] or trouble
    written = [name for name, time in _files().items() if before.get(name) != time]
    return json.dumps(result | {"files": written[:_MOST_FILES]})


def _attempt(work: Callable[[], object]) -> dict[str, Any] | None:
    """Its error, if any. Settings such as `np.seterr` do not outlast it."""
    try:
        with warnings.catch_warnings():
            contextvars.copy_context().run(work)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            return _described(error)
    finally:
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        print(end="", flush=True)
        print(end="", flush=True, file=sys.stderr)
    return None


def _shown(main: ModuleType) -> dict[str, Any]:
    if not _views and (_t := _subject(vars(main))) is not None:  # no view takes a name with _
        eval("_show(_t)", vars(main), {"_show": _draw_and_show, "_t": _t})
    if not _views:
        return {}
    return {
        "stepper": _views["picture"].stepper().html,
        "derivation": str(_views["derivation"]),
        "diagnosis": str(_views["diagnosis"]),
        "findings": len(_views["diagnosis"].findings),
    }


def _subject(variables: dict[str, Any]) -> ti.Tensor | None:
    """`loss`, or else the newest result that has a graph."""
    tensors = {name: x for name, x in variables.items() if isinstance(x, ti.Tensor)}
    results = [x for x in tensors.values() if x.node.parents]
    return tensors.get("loss", max(results, key=lambda x: x.node.order, default=None))


def _described(error: BaseException) -> dict[str, Any]:
    """The message, and the program's own lines that led to it, innermost first."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in reversed(frames) if frame.filename == PROGRAM]
    message = "".join(traceback.format_exception_only(error)).rstrip()
    if isinstance(error, SyntaxError) and error.filename == PROGRAM:
        lines, message = [error.lineno], f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, ModuleNotFoundError) or isinstance(error.__cause__, ModuleNotFoundError):
        missing = getattr(error.__cause__ or error, "name", None)
        message = (
            f"ModuleNotFoundError: the playground has no {missing}. It has numpy, tinygrad_it, nn "
            "and Python's standard library. For more, run the program on your own computer."
        )
    return {"message": message, "lines": list(dict.fromkeys(filter(None, lines)))}


def _files() -> dict[str, int]:
    paths = [path for path in FOLDER.rglob("*") if path.is_file() and path.name != PROGRAM]
    return {str(path.relative_to(FOLDER)): path.stat().st_mtime_ns for path in sorted(paths)}
