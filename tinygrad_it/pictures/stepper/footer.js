// The step in words and numbers, as large as the footer has room for.

const footer = document.querySelector("footer");

function matrixText({ numbers, shape, columns }, longestLine) {
  const cells = [...numbers].map((x) => number(x, 4));
  const perLine = shape.length === 1 && columns > longestLine ? Math.min(longestLine, 4) : columns;
  const widths = range(perLine).map((j) => Math.max(...cells.filter((_, i) => i % perLine === j).map((cell) => cell.length)));
  const lines = range(Math.ceil(cells.length / perLine)).map((i) =>
    cells.slice(i * perLine, (i + 1) * perLine).map((cell, j) => cell.padStart(widths[j])).join("  "));
  return perLine === columns ? lines.join("\n") : `[${lines.join("\n ")}]`;
}

// Ways to write an array, from the fullest to the shortest.
const isSmall = ({ size, shape, rows, columns }) => size > 0 && size <= 24 && (shape.length < 2 || Math.max(rows, columns) <= 6);
const inShort = (array) => (array.size === 1 ? matrixText(array, 1) : briefly(array).join("\n") || shapeOf(array));
const summary = (array) => [`shape ${shapeOf(array)}`, ...(array.facts.std === "0" ? briefly(array) : factsOf(array))].join("\n");
const WRITINGS = [
  (array) => (isSmall(array) ? matrixText(array, 6) : summary(array)),
  (array) => (isSmall(array) ? matrixText(array, 2) : inShort(array)),
  inShort,
];

function boxOf(item, write, open) {
  const array = item.array == null ? null : arrayAt(item.array);
  const opens = array?.shape.length && array.numbers.length;
  const box = element(opens ? "button" : "div", { className: `box ${item.kind ?? ""}` },
    element("small", {}, item.label),
    element("pre", { className: array ? (array.shape.length ? "" : "scalar") : "rule" }, array ? write(array) : item.text));
  if (opens) box.onclick = () => open(item);
  const sign = element("span", { className: item.sign === "|" ? "divider" : "sign" }, item.sign.replace("|", ""));
  return element("div", { className: "term" }, ...(item.sign ? [sign] : []), box);
}

// Nothing is ever cut off: the type gets smaller, then the arrays shorter, and then the footer taller.
function showFooter({ phase, heading, note, items }, open) {
  for (const [id, text] of Object.entries({ phase, heading, note })) byId(id).textContent = text;
  const fits = (size) => {
    footer.style.fontSize = `${size}px`;
    return footer.scrollHeight <= footer.clientHeight && footer.scrollWidth <= footer.clientWidth;
  };
  const sizes = [1.4, 1.25, 1.1, 1, 0.9, 0.8].map((share) => share * rem());
  footer.classList.remove("tall");
  for (const write of WRITINGS) {
    byId("row").replaceChildren(...items.map((item) => boxOf(item, write, open)));
    if (fits(sizes.at(-1))) return void sizes.find(fits);
  }
  footer.classList.add("tall");
}
