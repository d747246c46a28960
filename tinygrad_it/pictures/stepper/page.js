// Where the reader is: which view, which step, and what the panel is about.

const HELP = "Step with Next and Back, or ← and →. Drag to pan, and pinch or scroll to zoom. Choose a card for its numbers.";
const HELP_TO_OPEN = " Choose a double outline or a yellow fold to open it.";
const camera = new Camera(byId("stage"));
let graph, view, position = 0;
let subject = null; // of the panel: {card}, {fold} or {item}
let pinned = null; // a card and a turn that the reader chose, and that may not be the step's own

function show(wanted, pin = null) {
  const last = view.steps.length - 1;
  [position, pinned] = [clamp(wanted, 0, last), pin];
  if (subject?.item) closePanel();
  graph.show(position, pinned);
  document.body.classList.toggle("backward", isBackward());
  byId("counter").textContent = `${position} / ${last}`;
  Object.assign(byId("slider"), { max: last, value: position });
  for (const id of ["first", "back"]) byId(id).ariaDisabled = position === 0;
  for (const id of ["next", "last"]) byId(id).ariaDisabled = position === last;
  layOut();
  remember();
}

const isBackward = () => ["Backward", "Done"].includes(view.steps[position].phase);

// All that depends on the size of the window.
function layOut() {
  const step = view.steps[position];
  const card = view.cards[step.card?.[0]];
  const turn = card?.count > 1 ? `, turn ${card.turns[step.card[1]].number} of ${card.count}` : "";
  const canOpen = view.cards.some((card) => card.opens || card.loop);
  const faults = view.faults.filter((fault) => fault.step === position || step.phase === "Done");
  const notes = [position ? "" : HELP + (canOpen ? HELP_TO_OPEN : ""), ...faults.slice(0, 3).map((fault) => fault.words), step.note];
  const items = (step.rows ?? []).flatMap((row) => data.rows[row]);
  showFooter({ phase: step.phase + turn, heading: step.heading, note: notes.filter(Boolean).join(" "), items }, (item) => openPanel({ item }));
  byId("note").classList.toggle("fault", faults.length > 0);
  updatePanel();
  camera.apply();
  camera.follow(cardsOfStep(step).map((place) => graph.card(place)));
}

// The first matters most: the card that gets a value, or a gradient.
function cardsOfStep(step) {
  if (step.phase === "Start") return view.steps[1].card ? cardsOfStep(view.steps[1]).reverse() : [0];
  if (step.phase === "Done") return view.faults.length ? [view.faults[0].card[0]] : cardsOfStep(view.steps.at(-2));
  const [card, sources] = [step.card[0], (step.sources ?? []).map(([place]) => place)];
  const isAtFault = view.faults.some((fault) => fault.step === position);
  return step.phase === "Forward" || isAtFault ? [card, ...sources] : [...sources, card];
}

// Goes to a card's turn, within the pass that the reader is in.
function showTurn(place, chosen) {
  const card = view.cards[place];
  const turn = card.turns[chosen];
  show(isBackward() && turn.grad !== null ? turn.backward ?? turn.complete : turn.forward, [place, chosen]);
}

function shiftTurn(by) {
  const place = subject?.card ?? subject?.fold?.card ?? view.steps[position].card?.[0];
  const turns = view.cards[place]?.turns ?? [];
  if (turns.length > 1) showTurn(place, clamp(graph.shown[place] + by, 0, turns.length - 1));
}

// The panel

function openPanel(about) {
  subject = { ...about, opener: document.activeElement };
  updatePanel();
  camera.apply();
  const place = about.card ?? about.fold?.card;
  if (place !== undefined) camera.follow([graph.card(place)]);
  panel.focus({ preventScroll: true });
}

function updatePanel() {
  if (!subject) return;
  if (subject.item) return showBoxPanel(subject.item);
  const place = subject.card ?? subject.fold.card;
  const [card, shown, turn] = [view.cards[place], graph.shown[place], (chosen) => showTurn(place, chosen)];
  if (subject.fold) showFoldPanel(subject.fold, card, shown, position, turn);
  else showCardPanel(card, shown, position, { turn, step: (step) => show(step, [place, shown]) });
}

function closePanel() {
  if (panel.contains(document.activeElement)) subject?.opener.focus({ preventScroll: true });
  [subject, panel.hidden] = [null, true];
  camera.apply();
}

// Views

function mount(place) {
  view = data.views[place];
  graph = new Graph(view, {
    card: (card) => (view.cards[card].opens ? change(view.cards[card].opens) : openPanel({ card })),
    turn: showTurn,
    box: (box) => (box.closes ? change(view.parent) : box.opens ? change(box.opens) : openPanel({ fold: box })),
  });
  [subject, panel.hidden] = [null, true];
  Object.assign(byId("shut"), { hidden: view.parent === null, textContent: `✕ Close ${view.title}` });
  const [fault] = view.faults;
  Object.assign(byId("fault"), { hidden: !fault, textContent: fault ? `${fault.words} Go there →` : "" });
  camera.mount(graph.svg);
}

// To another view, at the same moment of the same pass.
function change(place) {
  const [left, { time }] = [data.views.indexOf(view), view.steps[position]];
  const lag = position - view.steps.findIndex((step) => step.time === time);
  record("replaceState");
  mount(place);
  const last = view.steps.findLastIndex((step) => step.time <= time);
  const first = view.steps.findIndex((step) => step.time === view.steps[last].time);
  position = Math.min(first + lag, last);
  record("pushState");
  show(position);
  const boxes = [...graph.boxes];
  const closed = graph.card(view.cards.findIndex((card) => card.opens === left)) ?? boxes.find(([box]) => box.opens === left)?.[1];
  const changed = (data.views[left].parent === place ? closed : boxes.find(([box]) => box.closes)?.[1]) ?? graph.card(0);
  const inside = [...graph.svg.querySelectorAll(".node")].filter((node) => lies(node, changed));
  camera.follow([inside.find((node) => node.matches(".current")) ?? inside[0] ?? changed, changed]);
  changed.focus({ preventScroll: true });
}

function lies(node, within) {
  const [a, b] = [node, within].map((part) => part.getBoundingClientRect());
  return a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
}

// The address keeps the step. A notebook's frame has no address, and browsers limit how often it may change.

let timer = null;
let isBehind = false;

function record(how) {
  const place = data.views.indexOf(view);
  if (!location.href.startsWith("about:")) history[how](null, "", `#step=${position}${place ? `&view=${place}` : ""}`);
}

function remember() {
  isBehind = timer !== null;
  if (isBehind) return;
  record("replaceState");
  timer = setTimeout(() => {
    timer = null;
    if (isBehind) remember();
  }, 320);
}

function recall() {
  const wanted = (key) => parseInt(new URLSearchParams(location.hash.slice(1)).get(key)) || 0;
  const place = wanted("view") in data.views ? wanted("view") : 0;
  if (view !== data.views[place]) mount(place);
  show(wanted("step"));
}

// Each action, by its button's id, with its keys.

const actions = {
  first: [() => show(0), "Home"],
  back: [() => show(position - 1), "ArrowLeft", "PageUp"],
  next: [() => show(position + 1), "ArrowRight", "PageDown"],
  last: [() => show(Infinity), "End"],
  "earlier-turn": [() => shiftTurn(-1), "ArrowUp"],
  "later-turn": [() => shiftTurn(1), "ArrowDown"],
  "zoom-in": [() => camera.zoom(1.3), "+", "="],
  "zoom-out": [() => camera.zoom(1 / 1.3), "-"],
  fit: [() => camera.fit(), "0"],
  fault: [() => show(view.faults[0].step, view.faults[0].card)],
  close: [closePanel],
  shut: [() => change(view.parent)],
  escape: [() => (subject ? closePanel() : view.parent !== null && change(view.parent)), "Escape"],
};
for (const [id, [act, ...keys]] of Object.entries(actions)) {
  byId(id)?.addEventListener("click", act);
  document.addEventListener("keydown", (event) => {
    const hasOwnKeys = event.target.matches("#turn, #grid") && event.key !== "Escape";
    if (!keys.includes(event.key) || hasOwnKeys || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
}
byId("slider").addEventListener("input", (event) => show(Number(event.target.value)));
byId("stage").addEventListener("click", closePanel);
byId("stage").addEventListener("focusin", ({ target }) => target.matches(".node:focus-visible") && camera.follow([target]));
addEventListener("popstate", recall);
for (const leaving of ["beforeunload", "pagehide"]) addEventListener(leaving, () => isBehind && record("replaceState"));
// In a notebook's hidden tab there is nothing to measure yet. A frame's first size may come with no resize event.
while (!byId("stage").clientWidth) await new Promise((later) => setTimeout(later, 50));
recall();
addEventListener("resize", layOut);
document.body.ariaBusy = false;
