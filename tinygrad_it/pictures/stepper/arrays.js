// The page's data, and its arrays as numbers and as text.

const byId = (id) => document.getElementById(id);
const clamp = (x, low, high) => Math.max(low, Math.min(high, x));
const range = (n, start = 0) => Array.from({ length: n }, (_, i) => start + i);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function unpacked(id) {
  const packed = atob(byId(id).textContent);
  const bytes = new Uint8Array(packed.length).map((_, i) => packed.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

const unpackAll = () => Promise.all([unpacked("data").json(), unpacked("numbers").arrayBuffer()]);
let [data, buffer] = await unpackAll(); // the playground replaces them at each run

// As a matrix: a vector is one row, and a stack of matrices goes one under another.
function arrayAt(place) {
  const { at, count, bytes, shape, facts } = data.arrays[place];
  const size = shape.reduce((a, b) => a * b, 1);
  const columns = shape.at(-1) ?? 1;
  const numbers = new (bytes === 8 ? Float64Array : Float32Array)(buffer, at, count);
  return { numbers, shape, facts, size, columns, rows: columns && size / columns };
}

// The same text as `number` in Python, which rounds a tie to the even digit.
function number(x, digits = 3) {
  if (!Number.isFinite(x)) return String(x).replace("Infinity", "inf");
  const isWhole = Math.abs(x) >= 10 ** digits - 1 && Math.abs(x) < 1e6;
  const kept = isWhole ? String(Math.trunc(Math.abs(x))).length : digits;
  if (/[02468]\.?50{20}e/.test(x.toExponential(kept + 20))) x *= 1 - 1e-15;
  if (isWhole) return x.toFixed(0);
  const [mantissa, exponent] = x.toExponential(digits - 1).split("e").map(Number);
  return exponent < -4 || exponent >= digits ? `${mantissa}e${exponent}` : String(Number(x.toPrecision(digits)));
}

const shapeOf = ({ shape }) => `(${shape.join(", ")}${shape.length === 1 ? "," : ""})`;

function factsOf({ facts }, keys = Object.keys(facts)) {
  return keys.filter((key) => key in facts).map((key) => (key === "range" ? facts[key] : `${key} ${facts[key]}`));
}

const briefly = (array) => factsOf(array, ["range", "NaN", "inf"]);
const largestIn = (numbers) => numbers.reduce((top, x) => (Number.isFinite(x) ? Math.max(top, Math.abs(x)) : top), 0) || 1;

// The red, green and blue of a value between -1 and 1: blue if negative, and orange if positive.
function heat(fraction) {
  if (!Number.isFinite(fraction)) return data.colours.notFinite;
  const full = fraction < 0 ? data.colours.negative : data.colours.positive;
  return full.map((level) => Math.round(246 + (level - 246) * Math.abs(fraction)));
}

const tint = (x, largest) => `rgb(${heat((0.32 * x) / largest)})`;
