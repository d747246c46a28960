// Arrays and charts in SVG. Each fills a room: {x, y, width, height}.

const LINE = 13;
const MOST_PIXELS = 128; // along one side of a heat map
const MOST_BARS = 120;

function drawn(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

function words(text, x, y, size, widest = Infinity, attributes = {}) {
  const fitting = Math.min(size, widest / (0.54 * text.length));
  return drawn("text", { x, y: y + 0.35 * fitting, "font-size": fitting, "text-anchor": "middle", ...attributes }, text);
}

// `images` is (pictures, channels, height, width), if the array holds pictures.
function figure(array, room, images) {
  const { x, y, width, height } = room;
  if (!array.size) return [words("empty", x + width / 2, y + height / 2, 11)];
  if (!array.shape.length) return [words(number(array.numbers[0]), x + width / 2, y + height / 2, 15, width)];
  if (array.size <= 9 && array.columns <= 6) return numerals(array, room);
  const lines = [briefly(array).join(", ")];
  if (lines[0].length > 24 && height > 50) lines.splice(0, 1, ...briefly(array));
  const tall = height - LINE * lines.length - 2;
  const captions = lines.map((line, i) => words(line, x + width / 2, y + tall + 2 + LINE * (i + 0.5), 11.5, width));
  const above = { ...room, height: tall };
  const maps = images ? pictures(array, above, images) : [];
  return [...(maps.length ? maps : [heatMap(array, above)]), ...captions];
}

// The first channel of the first few.
function pictures({ numbers }, room, [count, channels, rows, columns]) {
  const pixel = Math.min(room.height / rows, room.width / columns, 11);
  const [width, height] = [columns * pixel, rows * pixel];
  const held = Math.floor((numbers.length / (rows * columns) + channels - 1) / channels);
  const n = Math.min(count, held, Math.floor((room.width + 4) / (width + 4)));
  return range(n).map((i) => {
    const start = i * channels * rows * columns;
    const x = room.x + (room.width + 4 - n * (width + 4)) / 2 + i * (width + 4);
    return heatMap({ numbers: numbers.subarray(start, start + rows * columns), columns }, { x, y: room.y, width, height });
  });
}

function numerals({ numbers, rows, columns }, room) {
  const [width, height, largest] = [room.width / columns, room.height / rows, largestIn(numbers)];
  return [...numbers].flatMap((value, i) => {
    const [x, y] = [room.x + (i % columns) * width, room.y + Math.floor(i / columns) * height];
    const look = Number.isFinite(value) ? {} : { class: "not-finite" };
    return [
      drawn("rect", { x, y, width: width - 1, height: height - 1, fill: tint(value, largest) }),
      words(number(value), x + width / 2, y + height / 2, 12, width - 2, look),
    ];
  });
}

// Where several numbers share a pixel, it shows the largest, so that no NaN or spike is hidden.
function heatMap({ numbers, columns }, room) {
  const rows = Math.ceil(numbers.length / columns);
  const [width, height] = [columns, rows].map((n) => clamp(n, 1, MOST_PIXELS));
  const peaks = new Float64Array(width * height);
  numbers.forEach((value, i) => {
    const at = Math.floor((Math.floor(i / columns) * height) / rows) * width + Math.floor(((i % columns) * width) / columns);
    if (Number.isNaN(value) || Math.abs(value) > Math.abs(peaks[at])) peaks[at] = value;
  });
  const [pixels, largest] = [new ImageData(width, height), largestIn(peaks)];
  peaks.forEach((value, at) => pixels.data.set([...heat(value / largest), 255], 4 * at));
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
  return drawn("image", { ...room, href: canvas.toDataURL(), preserveAspectRatio: "none" });
}

// The largest |grad| of each turn whose gradient is known by `position`. A click picks a turn.
function chart(card, shown, position, room, pick) {
  const { turns } = card;
  const plot = { x: room.x + 44, y: room.y + 16, width: room.width - 50, height: room.height - 32 };
  const peaks = turns.map((turn) => Number(turn.peak?.replace("inf", "Infinity") ?? 0));
  const sound = peaks.filter((peak) => peak > 0 && peak < Infinity).sort((a, b) => a - b);
  const [low, high] = [sound[0] ?? 0, sound.at(-1) ?? 0];
  const span = Math.max(Math.log10(high / low) || 0, 1);
  const bottom = plot.y + plot.height;
  const xOf = (place) => plot.x + (place * plot.width) / turns.length;

  const each = Math.ceil(turns.length / MOST_BARS);
  const bars = range(Math.ceil(turns.length / each)).flatMap((i) => {
    const known = range(each, i * each).filter((place) => turns[place]?.complete <= position);
    const peak = Math.max(...known.map((place) => peaks[place]));
    if (!known.length) return [];
    const share = Number.isFinite(peak) ? (peak ? 1 - (0.92 * Math.log10(high / peak)) / span : 0) : 1;
    const [x, height] = [xOf(i * each), Math.max(share * plot.height, 1)];
    const width = 0.85 * (xOf(Math.min((i + 1) * each, turns.length)) - x);
    return drawn("rect", { class: Number.isFinite(peak) ? "bar" : "bar spoilt", x, y: bottom - height, width, height });
  });
  const scale = [[high, plot.y + 3], [high / 10 ** span, bottom - 4]].filter(() => bars.length && high);
  const at = xOf(shown + 0.42);
  const label = clamp(at, plot.x + 16, plot.x + plot.width - 18);
  const ends = [[1, plot.x + 3], [card.count, plot.x + plot.width - 6]].filter(([, x]) => Math.abs(x - label) > 36);
  const target = drawn("rect", { ...room, fill: "transparent" });
  const node = drawn("g", { class: "chart" },
    words("largest |grad| in each turn, log scale", room.x + room.width / 2, room.y + 6, 11),
    ...scale.map(([peak, y]) => words(number(peak, 2), plot.x - 4, y, 11, 42, { "text-anchor": "end" })),
    ...bars,
    drawn("path", { class: "axis", d: `M${plot.x},${plot.y}V${bottom}h${plot.width}` }),
    drawn("path", { class: "marker", d: `M${at},${plot.y - 2}V${bottom + 3}` }),
    ...ends.map(([turn, x]) => words(String(turn), x, bottom + 10, 11)),
    words(`turn ${turns[shown].number}`, label, bottom + 10, 11, Infinity, { class: "marked" }),
    target);
  node.addEventListener("click", (event) => {
    event.stopPropagation();
    const { left, width } = target.getBoundingClientRect();
    const x = room.x + ((event.clientX - left) / width) * room.width;
    pick(clamp(Math.floor(((x - plot.x) / plot.width) * turns.length), 0, turns.length - 1));
  });
  return node;
}
