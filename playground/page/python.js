// Pyodide with the engine and Graphviz, for the worker and for the build.

import { instance } from "@viz-js/viz";
import { loadPyodide } from "pyodide";
import createPyodideModule from "pyodide/pyodide.asm.mjs";
import lockFile from "pyodide/pyodide-lock.json" with { type: "json" };

export const SITE = "/lib/python3.14/site-packages";

export async function startPython(files, options) {
  const lockFileContents = { info: lockFile.info, packages: {} };
  const [python, viz] = await Promise.all([loadPyodide({ createPyodideModule, lockFileContents, ...options }), instance()]);
  python.registerJsModule("viz", viz);
  for (const [name, bytes] of Object.entries(files)) {
    if (!name.startsWith(SITE)) continue;
    python.FS.mkdirTree(name.slice(0, name.lastIndexOf("/")));
    python.FS.writeFile(name, bytes);
  }
  return python;
}
