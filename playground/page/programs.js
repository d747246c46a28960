// Programs, and the reader's edits of them.
//
// A program's id is what follows # in the address: a starter's name, or "code=" and the program
// itself. Each has a draft of its own, so opening one never overwrites another.

const LINK = "code=";
const LONGEST = 200_000; // bytes. A short link can unpack to gigabytes
const PREFIX = `tinygrad_it ${location.pathname.replace(/index\.html$/, "")} `;

export const STARTERS = Object.keys(PROGRAMS);
export const isLink = (id) => id.startsWith(LINK);
export const titleOf = (text) => text.match(/^#[ \t]*(\S.{0,49})/)?.[1] ?? "Untitled";

export async function linkTo(text) {
  const contents = new Blob([text]);
  if (contents.size > LONGEST) throw new Error("This program is too long for a link.");
  const packed = await new Response(contents.stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer();
  const base64 = btoa(Array.from(new Uint8Array(packed), (byte) => String.fromCharCode(byte)).join(""));
  return LINK + base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

// Throws if there is no such program, or the link fails its checksum.
export async function originalOf(id) {
  if (STARTERS.includes(id)) return PROGRAMS[id];
  if (!isLink(id)) throw new Error("no such program");
  const packed = Uint8Array.from(atob(id.slice(LINK.length).replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
  let size = 0;
  const limit = new TransformStream({
    transform: (chunk, stream) => ((size += chunk.length) > LONGEST ? stream.error(new Error("too long")) : stream.enqueue(chunk)),
  });
  const text = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate")).pipeThrough(limit)).text();
  return text.replace(/\r\n?/g, "\n");
}

// A browser may refuse storage, or have none left. What it did not take stays here until the page closes.
export const unsaved = new Map();

export function recall(key) {
  try {
    return unsaved.has(key) ? unsaved.get(key) : localStorage.getItem(PREFIX + key);
  } catch {
    return null;
  }
}

// Null forgets it. Returns whether it will outlast the page.
export function keep(key, value) {
  try {
    if (value === null) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, value);
    unsaved.delete(key);
    return true;
  } catch {
    unsaved.set(key, value);
    return false;
  }
}

export function editedLinks() {
  let stored = [];
  try {
    stored = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
  } catch {} // then they are all in `unsaved`
  const keys = new Set([...stored.map((key) => key.slice(PREFIX.length)), ...unsaved.keys()]);
  return [...keys].filter((key) => isLink(key) && recall(key) !== null).sort();
}
