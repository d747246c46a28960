// Which part of the picture is on the stage: dragging, pinching, the wheel, and following the steps.

const MARGIN = 10; // pixels
const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

class Camera {
  centre = { x: 0, y: 0 };
  scale = 1; // pixels for each unit of the picture
  #chosenScale = 1; // to return to, after a step that needed a wider view
  #pointers = new Map();
  #dragged = 0;

  constructor(stage) {
    this.stage = stage;
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.ctrlKey ? 5 : 1); // a touchpad's pinch comes with ctrlKey
      this.zoom(Math.exp(-clamp(pixels, -200, 200) / 500), event);
    }, { passive: false });
    stage.addEventListener("pointerdown", (event) => {
      if (event.isPrimary) [this.#pointers, this.#dragged] = [new Map(), 0];
      this.#pointers.set(event.pointerId, event);
    });
    addEventListener("pointermove", (event) => this.#move(event));
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, (event) => this.#pointers.delete(event.pointerId));
    stage.addEventListener("click", (event) => this.#dragged > 8 && event.stopPropagation(), { capture: true });
  }

  // A picture that would be too small to read opens closer up.
  mount(svg) {
    const { x, y, width, height } = svg.viewBox.baseVal;
    [this.svg, this.whole] = [svg, { x, y, width, height }];
    this.stage.replaceChildren(svg);
    this.fit();
    if (this.scale < this.#legible(0.66)) this.scale = this.#chosenScale = this.#legible(0.95);
    this.apply();
  }

  fit() {
    const { x, y, width, height } = this.whole;
    this.centre = { x: x + width / 2, y: y + height / 2 };
    this.scale = this.#chosenScale = Math.min(this.#scaleFor(this.whole), this.#legible(2.2));
    this.apply();
  }

  zoom(factor, about) {
    const before = about && this.#inPicture(about.clientX, about.clientY);
    const least = Math.min(this.#scaleFor(this.whole) / 2, 0.5);
    this.scale = this.#chosenScale = clamp(this.scale * factor, least, this.#legible(6));
    if (about) {
      const after = this.#inPicture(about.clientX, about.clientY);
      this.centre = { x: this.centre.x + before.x - after.x, y: this.centre.y + before.y - after.y };
    }
    this.apply();
  }

  // Moves as little as it can to show all of the nodes or, if they lie too far apart, the first.
  follow(nodes) {
    if (!nodes.length || !this.stage.clientHeight) return;
    const boxes = nodes.map((node) => this.#around([node]));
    const all = this.#around(nodes);
    const areTogether = this.#scaleFor(all) >= Math.min(this.#legible(0.66), this.#chosenScale);
    this.scale = Math.min(this.#chosenScale, this.#scaleFor(areTogether ? all : boxes[0]));
    for (const box of [this.whole, all, ...boxes.reverse()]) this.#reach(box);
    this.apply();
  }

  apply() {
    const [width, height] = [this.stage.clientWidth / this.scale, this.stage.clientHeight / this.scale];
    if (!width || !height) return;
    this.svg.setAttribute("viewBox", [this.centre.x - width / 2, this.centre.y - height / 2, width, height].join(" "));
  }

  // Brings a box on to the stage. One that is larger than the stage is made to fill it.
  #reach(box) {
    for (const [axis, side, pixels] of [["x", "width", this.stage.clientWidth], ["y", "height", this.stage.clientHeight]]) {
      const half = (pixels / 2 - MARGIN) / this.scale;
      const ends = [box[axis] + box[side] - half, box[axis] + half];
      this.centre[axis] = clamp(this.centre[axis], Math.min(...ends), Math.max(...ends));
    }
  }

  #move(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const other = [...this.#pointers.values()].find((pointer) => pointer !== before);
    const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.#pointers.set(event.pointerId, event);
    this.#dragged += apart(event, before);
    const share = 1 / this.#pointers.size / this.scale;
    this.centre.x -= (event.clientX - before.clientX) * share;
    this.centre.y -= (event.clientY - before.clientY) * share;
    if (!other) return this.apply();
    const middle = { clientX: (event.clientX + other.clientX) / 2, clientY: (event.clientY + other.clientY) / 2 };
    this.zoom((apart(event, other) || 1) / (apart(before, other) || 1), middle);
  }

  #legible(scale) {
    return (scale * rem()) / 15;
  }

  #scaleFor({ width, height }) {
    const room = (pixels) => Math.max(pixels - 2 * MARGIN, 1);
    return Math.min(room(this.stage.clientWidth) / width, room(this.stage.clientHeight) / height);
  }

  #inPicture(x, y) {
    const { left, top, width, height } = this.stage.getBoundingClientRect();
    return { x: this.centre.x + (x - left - width / 2) / this.scale, y: this.centre.y + (y - top - height / 2) / this.scale };
  }

  #around(nodes) {
    this.apply();
    const boxes = nodes.map((node) => node.getBoundingClientRect());
    const edge = (side, pick) => pick(...boxes.map((box) => box[side]));
    const { x, y } = this.#inPicture(edge("left", Math.min), edge("top", Math.min));
    const far = this.#inPicture(edge("right", Math.max), edge("bottom", Math.max));
    return { x, y, width: far.x - x, height: far.y - y };
  }
}
