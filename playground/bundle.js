// The second half of build.py, which runs it beside the fetched packages. It writes ./built.

import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";
import { pack } from "./page/archive.js";
import { SITE, startPython } from "./page/python.js";

const UNUSED = /(^|\/)(tests|include|bin|f2py|_examples)\/|\.dist-info\/|\.(pyi|a|pxd)$/;
const text = (file) => fs.readFileSync(file, "utf8").replaceAll("\r\n", "\n");
const digest = (contents, encoding) => createHash("sha256").update(contents).digest(encoding);

function filesIn(folder) {
  const names = fs.readdirSync(folder, { recursive: true }).map((name) => name.replaceAll(path.sep, "/"));
  return names.filter((name) => fs.statSync(`${folder}/${name}`).isFile()).sort();
}

function bundled(entry, define) {
  const options = { bundle: true, minify: true, write: false, external: ["node:*", "ws"], logLevel: "error" };
  return buildSync({ entryPoints: [entry], define, ...options }).outputFiles[0].text;
}

// Returns its address, which changes with its contents, so that no browser mixes two builds.
function write(name, contents) {
  fs.writeFileSync(`built/${name}`, contents);
  return `${name}?${digest(contents, "hex").slice(0, 12)}`;
}

function licences() {
  const packages = Object.keys(JSON.parse(text("package.json")).dependencies).map((name) => {
    const { version, license, homepage } = JSON.parse(text(`node_modules/${name}/package.json`));
    const file = `node_modules/${name}/LICENSE`;
    return [`${name} ${version} (${license})`, fs.existsSync(file) ? text(file) : homepage];
  });
  const wheels = filesIn("site-packages").filter((name) => /dist-info\/.*(LICEN[CS]E|COPYING)/.test(name));
  return [
    ["tinygrad_it", text("LICENSE")],
    ...packages,
    ["Inside those", "Pyodide holds Python (PSF-2.0). Viz.js holds Graphviz (EPL, graphviz.org) and Expat (MIT)."],
    ...wheels.map((name) => [name, text(`site-packages/${name}`)]),
  ].map(([title, body]) => `==== ${title}\n\n${body}\n`).join("\n");
}

const programs = Object.fromEntries(filesIn("programs").map((name) => [name.match(/-(.*)\.py/)[1], text(`programs/${name}`)]));
const sources = filesIn("site-packages").filter((name) => !UNUSED.test(name));
const files = Object.fromEntries(sources.map((name) => [`${SITE}/${name}`, fs.readFileSync(`site-packages/${name}`)]));

const python = await startPython(files, { stdout: () => {} });
python.runPython(text("python/packing.py"));
const stepper = python.globals.get("prepare")(python.toPy(Object.values(programs)));
for (const name of python.runPython(`[str(path) for path in Path("${SITE}").rglob("*.pyc")]`)) files[name] = python.FS.readFile(name);
files["python_stdlib.zip"] = python.FS.readFile("/tmp/stdlib.zip");
files["pyodide.asm.wasm"] = fs.readFileSync("node_modules/pyodide/pyodide.asm.wasm");
files["worker.js"] = Buffer.from(bundled("page/worker.js", { "import.meta.url": '"file:///"' }));

// The stepper's own page, with frame.js added to its script. The policy allows that script by its hash.
const [, head, script, tail] = stepper.match(/^(.*<script type="module">)(.*)(<\/script>.*)$/s);
const frameScript = `${script}\n${text("page/frame.js")}`;
const frame = head.replace("</style>", () => `${text("page/frame.css")}</style>`) + frameScript + tail;

fs.mkdirSync("built", { recursive: true });
const archive = gzipSync(pack(files));
const runtime = { address: write("python.bin", archive), size: archive.length };
const blanks = {
  script: write("page.js", bundled("page/main.js", { PROGRAMS: JSON.stringify(programs), RUNTIME: JSON.stringify(runtime) })),
  style: write("page.css", text("page/page.css")),
  frame: frame.replaceAll("&", "&amp;").replaceAll('"', "&quot;"),
  frameHash: digest(frameScript, "base64"),
};
write("index.html", text("page/index.html").replace(/\$(\w+)/g, (_, name) => blanks[name]));
write("licences.txt", licences());
