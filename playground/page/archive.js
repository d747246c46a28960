// Many files as one: a line of JSON with each one's size, and then their bytes.

export function pack(files) {
  const sizes = Object.entries(files).map(([name, bytes]) => [name, bytes.length]);
  return Buffer.concat([Buffer.from(`${JSON.stringify(sizes)}\n`), ...Object.values(files)]);
}

export function unpack(bytes) {
  let at = bytes.indexOf(10) + 1;
  const sizes = JSON.parse(new TextDecoder().decode(bytes.subarray(0, at)));
  return Object.fromEntries(sizes.map(([name, size]) => [name, bytes.subarray(at, (at += size))]));
}
