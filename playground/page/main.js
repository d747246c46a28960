// The page: which program is open, and when it runs.

import { Editor } from "./editor.js";
import { Engine } from "./engine.js";
import { STARTERS, editedLinks, isLink, keep, linkTo, originalOf, recall, titleOf, unsaved } from "./programs.js";
import * as results from "./results.js";

const { byId } = results;
const PATIENCE = 1000; // milliseconds for a run to end by itself, once Run has been pressed again
let program = { id: null, original: "" };
let mayRun = false; // code from a link may not, until the reader presses Run
let hasRunALink = false; // in this Python, which it may have tampered with
let shown = null; // the source that the results belong to
let [isNudged, isStopped, loading, impatience] = [false, false, "Downloading Python", null];

const editor = new Editor(byId("editor"), (isNudge) => {
  saveDraft();
  if (isNudge && mayRun) run({ isNudge });
  refresh();
});

const engine = new Engine({
  progress(words, share) {
    loading = words;
    Object.assign(byId("progress"), { hidden: !words, value: share ?? 0 });
    refresh();
  },
  started() {
    clearTimeout(impatience);
    keep("unfinished", program.id);
    results.begin();
  },
  printed: results.print,
  finished(result, source) {
    keep("unfinished", null);
    shown = source;
    results.show(result);
    const { message, lines = [] } = result.error ?? {};
    showError(message, lines);
    if (source === editor.text) editor.markFault(lines[0], { scroll: !isNudged });
  },
  failed(words) {
    shown = null;
    results.show({});
    results.cover(words);
    showError(words);
  },
  changed: refresh,
});

function showError(message, lines) {
  results.showError(message, lines, (line) => editor.goTo(line));
  if (message && !isNudged) results.revealError();
}

function run({ isNudge = false } = {}) {
  [isNudged, isStopped] = [isNudge, false];
  hasRunALink ||= isLink(program.id);
  if (!isNudge) editor.markFault(null);
  if (!isNudge && engine.running !== null) {
    clearTimeout(impatience);
    impatience = setTimeout(() => (stop(), run()), PATIENCE);
  }
  engine.run(editor.text);
}

function stop() {
  clearTimeout(impatience);
  engine.stop();
}

function refresh() {
  const isOutdated = shown !== null && shown !== editor.text;
  const activity = engine.isBusy ? (loading ?? "Running") + "…" : null;
  byId("status").textContent = activity ?? (isStopped ? "Stopped" : isOutdated ? "Edited: press Run" : "");
  if (shown === null && (activity || byId("error").hidden)) results.cover(activity ?? (isStopped ? "Stopped." : "Press Run to see this program's graph."));
  byId("stop").disabled = !engine.isBusy;
  byId("reset").disabled = editor.text === program.original;
  document.body.classList.toggle("outdated", isOutdated && !engine.isBusy);
  document.body.dataset.state = engine.isBusy ? "busy" : "idle";
}

// With no words, it goes away. `extra` is a button or a field.
function notify(words, ...extra) {
  byId("notice").hidden = !words;
  byId("notice-words").replaceChildren(words, ...extra);
}

// Programs

const hasUnsavedEdits = () => [...unsaved].some(([key, value]) => (isLink(key) || STARTERS.includes(key)) && value !== null);

function saveDraft() {
  const draft = editor.text === program.original ? null : editor.text;
  const wasEdited = recall(program.id) !== null;
  if (!keep(program.id, draft) && draft !== null) notify("This browser will not keep your edits. Press Share, and save the link.");
  if (wasEdited !== (draft !== null)) listPrograms();
}

function listPrograms() {
  const option = (id, text) => new Option(titleOf(text) + (recall(id) === null ? "" : " (edited)"), id, false, id === program.id);
  const links = new Set([...editedLinks(), ...[program.id].filter(isLink)]);
  const group = Object.assign(document.createElement("optgroup"), { label: "From links" });
  group.append(...[...links].map((id) => option(id, recall(id) ?? program.original)));
  byId("programs").replaceChildren(...STARTERS.map((id) => option(id, PROGRAMS[id])), ...(links.size ? [group] : []));
}

async function openAddress() {
  const address = location.hash;
  const usual = STARTERS.find((id) => id === recall("last")) ?? STARTERS[0];
  const wanted = address.slice(1) || usual;
  const original = await originalOf(wanted).catch(() => null);
  if (address !== location.hash) return;
  const id = original === null ? usual : wanted;
  const place = history.state ?? {};
  program = { id, original: original ?? PROGRAMS[id] };
  [mayRun, shown, isStopped] = [!isLink(id), null, false];
  history.replaceState(place, "", `#${id}`);
  stop();
  if (hasRunALink) engine.restart();
  hasRunALink = false;

  editor.open(recall(id) ?? program.original);
  document.title = `${titleOf(program.original)} · tinygrad_it playground`;
  listPrograms();
  results.clear(place.step);
  results.choose(results.TABS.includes(place.tab) ? place.tab : id === "exercise" ? "printed" : "picture");
  const edits = recall(id) === null ? "" : ", and has your edits";
  if (original === null) notify("That link is damaged or cut short, so another program is open. Ask for the link again.");
  else notify(mayRun ? "" : `This program came from a link${edits}. Read it, and then press Run.`);
  if (mayRun) keep("last", id);
  // A draft that hung or crashed the tab would do so again at each reload.
  if (mayRun && !(edits && recall("unfinished") === id)) run();
  refresh();
}

async function share() {
  const address = new URL(location.href);
  try {
    address.hash = await linkTo(editor.text);
  } catch (error) {
    return notify(error.message);
  }
  const isCopied = await navigator.clipboard?.writeText(address.href).then(() => true, () => false);
  const field = Object.assign(document.createElement("input"), { value: address.href, readOnly: true, ariaLabel: "Link" });
  notify(isCopied ? "Copied a link to this program:" : "Copy this link to the program:", field);
  field.select();
}

function replace(text) {
  editor.replace(text);
  if (mayRun) run();
}

function reset() {
  const edited = editor.text;
  replace(program.original);
  const undo = () => (replace(edited), notify(""));
  notify("This is the original again.", Object.assign(document.createElement("button"), { textContent: "Undo", onclick: undo }));
}

byId("run").onclick = () => {
  if (!mayRun) notify("");
  mayRun = true;
  run();
};
byId("stop").onclick = () => {
  isStopped = true;
  stop();
};
byId("share").onclick = share;
byId("reset").onclick = reset;
byId("dismiss").onclick = () => notify("");
byId("enlarge").onclick = () => (byId("enlarge").ariaPressed = document.body.classList.toggle("enlarged"));
byId("programs").onchange = ({ target }) => (location.hash = target.value);
addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && byId("run").click());
addEventListener("hashchange", openAddress);
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());

// The tab and the step outlast a reload. Browsers limit how often the history may change.
let placeTimer = null;
addEventListener("place", () => {
  const address = location.hash;
  clearTimeout(placeTimer);
  placeTimer = setTimeout(() => address === location.hash && history.replaceState({ tab: document.body.dataset.tab, step: results.step }, ""), 200);
});

// Another tab has edited a draft. Following it keeps this tab from overwriting that with an older text.
addEventListener("storage", () => {
  const text = recall(program.id) ?? program.original;
  if (text !== editor.text) editor.replace(text);
  listPrograms();
});

engine.start();
openAddress();
