// The panel: all the numbers of a card or of a box, or all the turns of a fold.

const panel = byId("details");

function fillPanel(title, subtitle, ...contents) {
  const { scrollLeft = 0, scrollTop = 0 } = byId("title").textContent === title ? panel.querySelector(".grid, .turns") ?? {} : {};
  const focused = byId("contents").contains(document.activeElement) && document.activeElement.id;
  byId("title").textContent = title;
  byId("subtitle").textContent = subtitle;
  byId("contents").replaceChildren(...contents);
  panel.hidden = false;
  const scroller = panel.querySelector(".grid, .turns");
  scroller?.scrollTo(scrollLeft, scrollTop);
  scroller?.onscroll?.();
  if (focused !== false) (byId(focused) ?? panel).focus({ preventScroll: true });
}

// `go` has the ways to another step and to another turn.
function showCardPanel(card, shown, position, go) {
  const turn = card.turns[shown];
  const known = knownOf(card, turn, position);
  const kinds = ["value", "grad"].filter((kind) => turn[kind] !== null);
  const layers = kinds.filter((kind) => known[kind]).map((kind) => ({ kind, label: kind, array: arrayAt(turn[kind]) }));
  const awaited = kinds.filter((kind) => !known[kind]).map((kind) => {
    const step = kind === "value" ? turn.forward : turn.complete;
    const button = element("button", { id: `await-${kind}`, onclick: () => go.step(step) }, `Go to step ${step}`);
    return element("p", { className: kind }, `${kind}: not known yet `, button);
  });
  const unopened = card.isClosed ? [element("p", {}, "This module is too large to open here. Draw with depth= to see inside.")] : [];
  const chooser = card.turns.length > 1 ? [turnChooser(card, shown, position, go.turn)] : [];
  fillPanel(card.title, turn.subtitle, ...unopened, ...chooser, ...layers.map(keyTo), ...awaited, ...gridOf(layers));
}

function showBoxPanel({ label, array, kind }) {
  const layer = { kind: kind === "gradient" ? "grad" : "value", label: shapeOf(arrayAt(array)), array: arrayAt(array) };
  fillPanel(label, "", keyTo(layer), ...gridOf([layer]));
}

// A fold that is too long to lay out as a graph opens as a card for each turn.
function showFoldPanel(box, card, shown, position, pick) {
  const turns = card.turns.map((turn, place) => {
    const known = knownOf(card, turn, position);
    const lines = ["value", "grad"].filter((kind) => turn[kind] !== null).map((kind) =>
      element("span", { className: kind }, `${kind} ${known[kind] ? inShort(arrayAt(turn[kind])) : "?"}`));
    const properties = { id: `turn${place}`, ariaCurrent: String(place === shown), onclick: () => pick(place) };
    return element("button", properties, element("b", {}, `turn ${turn.number}`), ...lines);
  });
  const joined = box.wiring === "parallel" ? "side by side" : "each feeding the next";
  const subtitle = `${card.count} turns, ${joined}. Choose one to see it in the picture.`;
  fillPanel(`${card.name} in every turn`, subtitle, element("div", { className: "turns" }, ...turns));
}

function turnChooser(card, shown, position, pick) {
  const input = element("input", { id: "turn", type: "number", min: 1, max: card.count, value: card.turns[shown].number });
  input.onchange = () => {
    const isBack = input.value < card.turns[shown].number;
    const place = isBack ? card.turns.findLastIndex((turn) => turn.number <= input.value) : card.turns.findIndex((turn) => turn.number >= input.value);
    setTimeout(() => pick(place >= 0 ? place : isBack ? 0 : card.turns.length - 1)); // this replaces the input
  };
  const room = { x: 0, y: 0, width: 300, height: 84 };
  const charts = card.turns[0].peak === null ? [] : [drawn("svg", { viewBox: "0 0 300 84" }, chart(card, shown, position, room, pick))];
  return element("div", { className: "chooser" }, ...charts, element("label", {}, "Turn ", input, ` of ${card.count}`));
}

function keyTo({ kind, label, array }) {
  const cut = array.numbers.length < array.size ? [`the first ${array.numbers.length.toLocaleString("en")} of ${array.size.toLocaleString("en")} numbers`] : [];
  const facts = array.shape.length ? [...factsOf(array), ...cut].join(", ") : number(array.numbers[0], 6);
  return element("p", { className: kind }, element("b", {}, label), ` ${facts}`);
}

// One table for a value and its gradient, which has only the cells that are in sight.
function gridOf(layers) {
  if (!layers[0]?.array.shape.length || !layers[0].array.size) return [];
  const { shape, numbers } = layers[0].array;
  const isVector = shape.length === 1; // which goes down the page, with its gradient beside it
  const [outer, stride] = isVector ? [shape, 1] : [shape.slice(0, -1), shape.at(-1)];
  const [rows, columns] = [Math.ceil(numbers.length / stride), isVector ? layers.length : Math.min(stride, numbers.length)];
  const indexOf = (row) => outer.map((n, axis) => Math.floor(row / outer.slice(axis + 1).reduce((a, b) => a * b, 1)) % n).join(",");
  const largest = layers.map(({ array }) => largestIn(array.numbers));
  const line = Math.round(1.3 * rem());
  const [width, height, side] = [Math.round(7.4 * rem()), line * (isVector ? 1 : layers.length) + 3, Math.round((0.6 * indexOf(rows - 1).length + 1.2) * rem())];

  const table = element("table");
  const extent = element("div", {}, table);
  extent.style.cssText = `width: ${side + columns * width}px; height: ${line + rows * height}px;
    --line-height: ${line}px; --width: ${width}px; --height: ${height}px; --side: ${side}px`;
  const grid = element("div", { id: "grid", className: "grid", tabIndex: 0 }, extent);
  const cell = (i, j) => element("td", {}, ...layers.flatMap(({ kind, array }, k) => {
    const x = array.numbers[isVector ? i : i * stride + j];
    if (x === undefined || (isVector && k !== j)) return [];
    return element("div", { className: Number.isFinite(x) ? kind : "not-finite", style: `background: ${tint(x, largest[k])}` }, number(x, 6));
  }));
  grid.onscroll = () => {
    const inSight = (scrolled, pixels, size, n) => {
      const first = clamp(Math.floor(scrolled / size), 0, n - 1);
      return range(Math.min(Math.ceil(pixels / size) + 1, n - first), first);
    };
    const [is, js] = [inSight(grid.scrollTop, innerHeight, height, rows), inSight(grid.scrollLeft, grid.clientWidth, width, columns)];
    table.style.cssText = `top: ${is[0] * height}px; left: ${js[0] * width}px; width: ${side + js.length * width}px`;
    table.replaceChildren(
      element("thead", {}, element("tr", {}, element("th"), ...js.map((j) => element("th", { scope: "col" }, isVector ? layers[j].label : j)))),
      element("tbody", {}, ...is.map((i) => element("tr", {}, element("th", { scope: "row" }, indexOf(i)), ...js.map((j) => cell(i, j))))));
  };
  return [grid];
}
