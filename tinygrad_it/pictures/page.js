// Shows the steps that stepper.py worked out. Nothing is calculated here.
"use strict";
const byId = (id) => document.getElementById(id);
const { steps, cards } = JSON.parse(byId("data").textContent);
const svg = document.querySelector("#stage svg");
const lastStep = steps.length - 1;
let position = 0;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function box({ label, text, kind = "" }) {
  const node = element("div", `box ${kind}`);
  node.append(element("small", "", label), element("pre", text.length < 14 ? "short" : "", text));
  return node;
}

function rowItem(item) {
  if (item === "|") return element("span", "divider");
  return typeof item === "string" ? element("span", "sign", item) : box(item);
}

// Stepping

function show(wanted) {
  position = Math.max(0, Math.min(lastStep, wanted));
  const step = steps[position];
  const past = steps.slice(0, position + 1);
  const isBackward = (other) => other.phase.startsWith("Backward");
  const collect = (key, from = past) => new Set(from.flatMap((other) => other[key] ?? []));
  const [values, grads, visited, used] = ["values", "grads", "card", "links"].map((k) => collect(k));
  const travelled = collect("links", past.filter(isBackward));
  const isDone = position === lastStep;

  for (const place of Object.keys(cards).map(Number)) {
    const card = byId(`card${place}`).classList;
    card.toggle("waiting", !values.has(place) && !visited.has(place));
    card.toggle("current", step.card === place);
    card.toggle("source", step.sources?.includes(place) ?? false);
    byId(`a_value${place}`)?.classList.toggle("unknown", !values.has(place));
    byId(`a_grad${place}`)?.classList.toggle("unknown", !grads.has(place));
    byId(`a_trend${place}`)?.classList.toggle("unknown", !grads.has(place));
  }
  for (const link of svg.querySelectorAll(".edge[id^=link]")) {
    const place = Number(link.id.slice("link".length));
    link.classList.toggle("waiting", !isDone && !used.has(place));
    link.classList.toggle("untravelled", !isDone && !travelled.has(place));
    link.classList.toggle("current", step.links?.includes(place) ?? false);
  }

  document.body.classList.toggle("backward", isDone || isBackward(step));
  for (const part of ["phase", "heading", "note"]) byId(part).textContent = step[part] ?? "";
  byId("row").replaceChildren(...(step.row ?? []).map(rowItem));
  byId("counter").textContent = `${position} / ${lastStep}`;
  byId("slider").value = position;
  for (const id of ["first", "back"]) byId(id).ariaDisabled = position === 0;
  for (const id of ["next", "last"]) byId(id).ariaDisabled = isDone;
  if ("card" in step) keepInSight(byId(`card${step.card}`));
}

// Panning and zooming

const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
let dragged = 0; // pixels since the pointer went down

function zoom(factor, at = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
  const width = Math.max(whole.width / 40, Math.min(whole.width * 4, view.width / factor));
  const shrink = width / view.width;
  view.x = at.x - (at.x - view.x) * shrink;
  view.y = at.y - (at.y - view.y) * shrink;
  view.height *= shrink;
  view.width = width;
}

function keepInSight(card) {
  const [part, stage] = [card, svg].map((node) => node.getBoundingClientRect());
  const pixelsPerUnit = svg.getScreenCTM().a;
  const centre = (start, end) => (part[start] + part[end] - stage[start] - stage[end]) / 2 / pixelsPerUnit;
  if (part.left < stage.left || part.right > stage.right) view.x += centre("left", "right");
  if (part.top < stage.top || part.bottom > stage.bottom) view.y += centre("top", "bottom");
}

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  zoom(Math.exp(-Math.max(-200, Math.min(200, event.deltaY)) / 500), at);
}, { passive: false });
svg.addEventListener("pointerdown", () => { dragged = 0; });
svg.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  const pixelsPerUnit = svg.getScreenCTM().a;
  view.x -= event.movementX / pixelsPerUnit;
  view.y -= event.movementY / pixelsPerUnit;
  dragged += Math.hypot(event.movementX, event.movementY);
});

// All the numbers of one card

const details = byId("details");
svg.addEventListener("click", (event) => {
  if (dragged > 4) return;
  const card = cards[event.target.closest(".node")?.id.slice("card".length)];
  details.hidden = !card;
  if (!card) return;
  details.querySelector("h2").textContent = card.title;
  details.querySelector("p").textContent = card.subtitle;
  details.querySelector("div").replaceChildren(...card.arrays.map(box));
});

// Each action, by its button's id, with its keys.

const actions = {
  first: [() => show(0), "Home"],
  back: [() => show(position - 1), "ArrowLeft", "PageUp"],
  next: [() => show(position + 1), "ArrowRight", "PageDown"],
  last: [() => show(lastStep), "End"],
  "zoom-in": [() => zoom(1.3), "+", "="],
  "zoom-out": [() => zoom(1 / 1.3), "-"],
  fit: [() => Object.assign(view, whole), "0"],
  close: [() => { details.hidden = true; }, "Escape"],
};
for (const [id, [act, ...keys]] of Object.entries(actions)) {
  byId(id).addEventListener("click", act);
  document.addEventListener("keydown", (event) => {
    if (!keys.includes(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
}
byId("slider").max = lastStep;
byId("slider").addEventListener("input", (event) => show(Number(event.target.value)));
// A graph that would be too small to read opens closer up.
const SMALLEST_SCALE = 0.7;
const scale = svg.getScreenCTM()?.a;
if (scale > 0 && scale < SMALLEST_SCALE / 1.5) {
  zoom(SMALLEST_SCALE / scale);
  keepInSight(byId(`card${steps[1].card ?? 0}`));
}
show(0);
