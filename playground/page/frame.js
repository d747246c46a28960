// Added to the stepper's own script, so that it takes each run's graph and keeps the reader's place.

const tell = (news) => parent.postMessage(news, "*");

async function replaceGraph({ page, step, isNew }) {
  const { centre, scale, whole } = camera;
  const [opened, viewCount] = [data.views.indexOf(view), data.views.length];
  const [about, cardCount] = [subject, view.cards.length];
  const parts = new DOMParser().parseFromString(page, "text/html");
  for (const id of ["data", "numbers"]) byId(id).textContent = parts.getElementById(id).textContent;
  [data, buffer] = await unpackAll();
  mount(!isNew && data.views.length === viewCount ? opened : 0);
  const isAlike = !isNew && view.cards.length === cardCount;
  if (isAlike && about?.card !== undefined) subject = about;
  hasMoved &&= isAlike;
  if (hasMoved) camera.zoom(scale / camera.scale);
  else fitIfLegible();
  show(step ?? Infinity);
  if (!hasMoved) return;
  camera.centre = { x: centre.x + camera.whole.x - whole.x, y: centre.y + camera.whole.y - whole.y };
  camera.apply();
}

// A drag changes numbers all over the graph, so smaller text is worth it here to see them all.
function fitIfLegible() {
  const closer = camera.scale;
  camera.fit();
  if (camera.scale < 0.55) camera.zoom(closer / camera.scale);
}

// Whether the reader has chosen what part of the picture to look at.
let hasMoved = false;
for (const type of ["wheel", "pointerdown"]) byId("stage").addEventListener(type, () => (hasMoved = true), { passive: true });
byId("zoom").addEventListener("click", () => (hasMoved = true));

addEventListener("message", async ({ source, data: news }) => {
  if (source !== parent) return;
  if (!news.page) return tell({ listening: true });
  try {
    await replaceGraph(news);
  } finally {
    tell({ drawn: true });
  }
});
new MutationObserver(() => tell({ step: position < view.steps.length - 1 ? position : null })).observe(byId("counter"), { childList: true });
addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && tell({ run: true }));
tell({ listening: true });
