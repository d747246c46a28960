// The page's side of the worker: downloading Python, starting it, running programs, and stopping.

import { unpack } from "./archive.js";

// A worker made from a data: address has no origin, and so reaches none of the site's storage.
// It is bound by the page's Content-Security-Policy, which keeps it from other hosts.
const LOADER = `data:text/javascript,${encodeURIComponent(
  "onmessage = (event) => { (0, eval)(new TextDecoder().decode(event.data['worker.js'])); onmessage(event); };",
)}`;
const MOST_MESSAGES = 5000; // between two runs. worker.js sends fewer, but a program can send its own

export class Engine {
  #files = null;
  #worker = null;
  #isReady = false;
  #messages = 0;
  #waiting = null; // the source to run next
  running = null; // the source that is running

  // `on` has progress(words, share), started(), printed(text), finished(result), failed(words) and changed().
  constructor(on) {
    this.on = on;
  }

  get isBusy() {
    return this.running !== null || this.#waiting !== null;
  }

  async start() {
    try {
      this.#files ??= this.#download();
      const files = await this.#files;
      if (!this.#worker) this.#spawn(files);
    } catch (error) {
      this.#files = null;
      this.#fail(`Python could not be downloaded (${error.message}). Check the connection, and press Run to try again.`);
    }
  }

  // While a number is dragged, only the latest source is worth running.
  run(source) {
    this.#waiting = source;
    if (!this.#worker) this.start();
    this.#next();
  }

  // Only ending the worker stops a loop, on a host that cannot set the headers for shared memory.
  stop() {
    this.#waiting = null;
    if (this.running !== null) this.restart();
    this.on.changed();
  }

  restart() {
    this.#end();
    this.start();
  }

  async #download() {
    if (location.protocol === "file:") throw new Error("a web server must serve this folder");
    const response = await fetch(RUNTIME.address);
    if (!response.ok) throw new Error(`status ${response.status}`);
    let received = 0;
    const counter = new TransformStream({
      transform: (chunk, stream) => {
        received += chunk.length;
        const [done, all] = [received, RUNTIME.size].map((bytes) => (bytes / 1e6).toFixed(1));
        this.on.progress(`Downloading Python: ${done} of ${all} MB`, (0.6 * received) / RUNTIME.size);
        stream.enqueue(chunk);
      },
    });
    const unzipped = response.body.pipeThrough(counter).pipeThrough(new DecompressionStream("gzip"));
    return unpack(new Uint8Array(await new Response(unzipped).arrayBuffer()));
  }

  #spawn(files) {
    this.on.progress("Starting Python", 0.65);
    this.#worker = new Worker(LOADER, { type: "module" });
    this.#worker.onmessage = ({ data }) => this.#hear(data ?? {});
    this.#worker.onerror = (event) => {
      event.preventDefault();
      const what = this.#isReady ? "Python crashed, perhaps for lack of memory or stack" : "Python could not start in this browser";
      this.#fail(`${what} (${event.message}). Run starts it afresh.`);
    };
    this.#worker.postMessage(files);
  }

  #hear({ stage, ready, printed, result }) {
    if (++this.#messages > MOST_MESSAGES) return this.#fail("The program flooded the page with messages, and was stopped.");
    if (!this.#isReady) {
      this.#isReady = Boolean(ready);
      this.on.progress(stage ?? null, 0.85);
    } else if (this.running !== null && printed) {
      return this.on.printed(String(printed));
    } else if (this.running !== null && result) {
      const source = this.running;
      this.running = null;
      queueMicrotask(() => this.#next()); // even if the result is one that cannot be shown
      return this.on.finished(result, source);
    }
    this.#next();
  }

  #next() {
    if (this.#isReady && this.running === null && this.#waiting !== null) {
      [this.running, this.#waiting, this.#messages] = [this.#waiting, null, 0];
      this.#worker.postMessage(this.running);
      this.on.started();
    }
    this.on.changed();
  }

  #end() {
    if (this.#worker) Object.assign(this.#worker, { onmessage: null, onerror: null }).terminate();
    [this.#worker, this.#isReady, this.running, this.#waiting, this.#messages] = [null, false, null, null, 0];
  }

  #fail(words) {
    this.#end();
    this.on.progress(null);
    this.on.failed(words);
    this.on.changed();
  }
}
