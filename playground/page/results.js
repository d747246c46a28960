// The views of a run. All of it comes from the program, so it is set only as text.

export const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const NO_GRAPH = "There is no graph to show. Compute a Tensor called loss, or pass one to ti.draw.";
const tabs = [...document.querySelectorAll("[role=tab]")];
const frame = byId("stepper");

// Tabs

const nameOf = (tab) => tab.getAttribute("aria-controls");
export const TABS = tabs.map(nameOf);
let tabBeforeError = null;

export function choose(name) {
  for (const tab of tabs) Object.assign(tab, { ariaSelected: nameOf(tab) === name, tabIndex: nameOf(tab) === name ? 0 : -1 });
  [document.body.dataset.tab, tabBeforeError] = [name, null];
  frame.inert = name !== "picture" || !byId("cover").hidden;
  dispatchEvent(new Event("place"));
}

// Where printed text has no pane of its own, its tab comes forward for as long as there is an error.
export function revealError() {
  const tab = document.body.dataset.tab;
  if (byId("printed").offsetWidth) return;
  choose("printed");
  tabBeforeError = tab;
}

tabs.forEach((tab, place) => {
  tab.onclick = () => choose(nameOf(tab));
  tab.onkeydown = ({ key }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!by) return;
    const next = tabs.at((place + by) % tabs.length);
    next.focus();
    next.click();
  };
});

// The stepper. Its frame says when it is listening, and when it has shown a graph or moved a step.

let [isListening, isDrawing, pending] = [false, false, null];
export let step = null; // null is the last

function sendPending() {
  if (!isListening || isDrawing || !pending) return;
  frame.contentWindow.postMessage({ ...pending, step }, "*");
  [isDrawing, pending] = [true, null];
}

addEventListener("message", ({ source, data }) => {
  if (source !== frame.contentWindow) return;
  if (data.listening) isListening = true;
  if (data.run) byId("run").click();
  if ("step" in data && !isDrawing && !pending && !isNew) {
    step = data.step;
    dispatchEvent(new Event("place"));
  }
  if (data.drawn) {
    isDrawing = false;
    if (!isNew) cover(null);
  }
  sendPending();
});
frame.contentWindow.postMessage({}, "*"); // in case it spoke before this script ran

// What stands in front of the views while they have nothing to show.
export function cover(words) {
  byId("cover").hidden = words === null;
  byId("cover-words").textContent = words;
  frame.inert = words !== null || document.body.dataset.tab !== "picture";
}

// Printed text

let [printed, error, timer] = ["", {}, null];

function paint() {
  clearTimeout(timer);
  timer = null;
  const { message = "", lines = [], goTo } = error;
  byId("error").hidden = !message;
  byId("error-words").textContent = message;
  byId("error-lines").replaceChildren(...lines.slice(0, 6).map((line, i) =>
    element("button", { textContent: `${i ? "called from line" : "Line"} ${line}`, onclick: () => goTo(line) })));
  // A progress bar goes back to the start of its line.
  byId("text").textContent = printed.split("\n").map((line) => line.replace(/\r$/, "").split("\r").pop()).join("\n");
  byId("printed-badge").textContent = message ? "!" : printed ? "•" : "";
  byId("printed-badge").className = message ? "bad" : "";
}

export function print(text) {
  printed = (printed + text).slice(-200_000);
  timer ??= setTimeout(paint, 400); // a quick run is painted once, at its end
}

export function begin() {
  [printed, error] = ["", {}];
  print("");
}

export function showError(message, lines, goTo) {
  error = { message, lines, goTo };
  paint();
  if (message) byId("printed").scrollTop = 0;
  else if (tabBeforeError) choose(tabBeforeError);
}

function showFiles(files) {
  for (const { href } of byId("files").children) URL.revokeObjectURL(href);
  byId("files").replaceChildren(...files.map(([name, bytes]) => {
    // With no type that a browser would open, since the address has this page's origin.
    const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
    return element("a", { href, download: name, textContent: `↓ ${name}` });
  }));
}

// A whole result

let isNew = true; // no graph of this program has been sent to the stepper

export function show({ stepper, derivation = "", diagnosis = "", findings, files = [], error: failure }) {
  showFiles(files);
  byId("derivation-text").textContent = derivation;
  byId("diagnosis-text").textContent = diagnosis;
  Object.assign(byId("diagnosis-badge"), { textContent: findings || (stepper && !failure ? "✓" : ""), className: findings ? "bad" : "good" });
  if (stepper) [pending, isNew] = [{ page: String(stepper), isNew: isNew || pending?.isNew }, false];
  else {
    [pending, isNew] = [null, true];
    cover(failure ? "The program ended in an error before it made a graph." : NO_GRAPH);
  }
  sendPending();
}

// For another program.
export function clear(startingStep = null) {
  step = startingStep;
  printed = "";
  show({});
  showError("");
}
