"""Run once under Pyodide by the build: compiles what the starter programs import.

Compiling it in the reader's browser would take longer than all the rest of a start.
"""

import importlib
import json
import py_compile
import sys
import zipfile
from pathlib import Path

from tinygrad_it.playground import run

STANDARD_LIBRARY = next(path for path in sys.path if path.endswith(".zip"))
UNCHECKED = py_compile.PycInvalidationMode.UNCHECKED_HASH  # the sources' times are not kept


def prepare(programs: list[str]) -> str:
    """Returns a stepper's page, for the playground to fill with other graphs."""
    results = [json.loads(run(program)) for program in programs]
    for program, result in zip(programs, results, strict=True):
        if result["error"]:
            raise RuntimeError(f"{program.splitlines()[0]} failed: {result['error']}")
    for name in ("tinygrad_it.compiler", "tqdm"):
        importlib.import_module(name)
    used = {getattr(module, "__file__", None) or "" for module in sys.modules.values()}
    for path in used:
        if "/site-packages/" in path and path.endswith(".py"):
            py_compile.compile(path, doraise=True, invalidation_mode=UNCHECKED)
    with zipfile.ZipFile(STANDARD_LIBRARY) as old, zipfile.ZipFile("/tmp/stdlib.zip", "w") as new:
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name))
            if (path := f"{STANDARD_LIBRARY}/{name}") in used:
                Path("/tmp/one.py").write_bytes(old.read(name))
                py_compile.compile("/tmp/one.py", "/tmp/one.pyc", path, True, -1, UNCHECKED)
                new.writestr(zipfile.ZipInfo(f"{name}c"), Path("/tmp/one.pyc").read_bytes())
    return results[-1]["stepper"]
