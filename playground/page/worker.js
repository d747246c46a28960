// Where programs run. It has no origin and fetches nothing: the page hands it every file.

import { startPython } from "./python.js";

// Past this, only the end is kept, and is sent when the program ends: a loop may print for ever.
const MOST_WRITES = 3000;
const MOST_CHARACTERS = 100_000;
const KEPT_AT_THE_END = 5000;
let writes, characters, end;

function print(text) {
  if (end === null && (++writes > MOST_WRITES || (characters += text.length) > MOST_CHARACTERS)) {
    postMessage({ printed: `${text.slice(0, KEPT_AT_THE_END)}\n… That is too much to show. Only the end will follow.\n` });
    end = "";
  } else if (end === null) postMessage({ printed: text });
  else end = (end + text).slice(-KEPT_AT_THE_END);
}

function writer() {
  const decoder = new TextDecoder();
  return { write: (bytes) => (print(decoder.decode(bytes, { stream: true })), bytes.length) };
}

async function start(files) {
  self.fetch = async (address) => new Response(files[String(address).split("/").pop()], { headers: { "Content-Type": "application/wasm" } });
  const python = await startPython(files, { indexURL: "file:///" });
  python.setStdout(writer());
  python.setStderr(writer());
  python.setStdin({ stdin: () => null });
  postMessage({ stage: "Importing NumPy and the engine" });
  const { run, FOLDER } = python.pyimport("tinygrad_it.playground");
  self.onmessage = ({ data: source }) => {
    [writes, characters, end] = [0, 0, null];
    const result = JSON.parse(run(source));
    result.files = result.files.map((name) => [name, python.FS.readFile(`${FOLDER}/${name}`)]);
    if (end) postMessage({ printed: end.slice(end.indexOf("\n") + 1) || end });
    postMessage({ result });
  };
  postMessage({ ready: true });
}

self.onmessage = ({ data: files }) => start(files).catch(reportError);
