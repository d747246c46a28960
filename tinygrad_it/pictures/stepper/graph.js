// One view's picture: Graphviz laid it out, and here it gets the numbers of the current step.

class Graph {
  shown = []; // for each card, the place of the turn whose numbers it has
  #painted = new Map(); // what each part last drew

  // `on` has what to do when a card, a turn of its chart, or a box is chosen.
  constructor(view, on) {
    [this.view, this.on] = [view, on];
    this.svg = element("div", { innerHTML: view.svg }).firstElementChild;
    this.boxes = new Map();
    for (const node of this.svg.querySelectorAll(".cluster")) {
      const box = view.boxes[node.querySelector("title").textContent];
      this.boxes.set(box, node);
      if (box.closes || box.wiring) this.#button(node, box.closes ? `Close ${view.title}` : `Open the fold of ${box.count}`, () => on.box(box));
    }
    view.cards.forEach((card, place) => {
      this.#button(this.card(place), card.opens ? `Open ${card.title}` : card.title, () => on.card(place));
      this.card(place).classList.toggle("opens", Boolean(card.opens));
      this.card(place).parentNode.append(this.card(place)); // so that Tab goes in the order of the steps
    });
    for (const title of this.svg.querySelectorAll("title")) title.remove();
    for (const part of this.svg.querySelectorAll("a")) part.removeAttribute("xlink:title");
  }

  card(place) {
    return this.svg.getElementById(`card${place}`);
  }

  #button(node, label, act) {
    for (const [key, value] of Object.entries({ tabindex: 0, role: "button", "aria-label": label })) node.setAttribute(key, value);
    node.addEventListener("click", (event) => {
      event.stopPropagation();
      act();
    });
    node.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      act();
    });
  }

  // `pinned` is a card and a turn that the reader asked for.
  show(position, pinned) {
    const { steps, cards, links } = this.view;
    this.shown = cards.map((_, place) => this.#turnToShow(place, steps[position]));
    if (pinned) this.shown[pinned[0]] = pinned[1];
    cards.forEach((_, place) => this.#showCard(place, position));
    links.forEach((_, place) => this.#showLink(place, position));
    for (const [{ titles, card }, node] of this.boxes) {
      if (titles) node.querySelector("text").textContent = titles[this.shown[card]];
    }
  }

  // The turn that the step uses, or the same turn of the same loop, or else the latest to be visited.
  #turnToShow(place, step) {
    const { turns, shown, loop, count } = this.view.cards[place];
    if (!step.card) return step.phase === "Done" ? shown : 0;
    const used = [step.card, ...(step.sources ?? [])].find(([card]) => card === place)?.[1];
    const current = this.view.cards[step.card[0]];
    const now = current.turns[step.card[1]];
    const isInStep = loop && loop === current.loop && count === current.count;
    if (used != null) return used;
    if (isInStep) return Math.max(turns.findLastIndex((turn) => turn.number <= now.number), 0);
    if (step.phase === "Forward") return Math.max(turns.findLastIndex((turn) => turn.forward <= now.forward), 0);
    return (turns.findIndex((turn) => turn.forward >= now.forward) + turns.length) % turns.length;
  }

  #showCard(place, position) {
    const [card, node, step] = [this.view.cards[place], this.card(place), this.view.steps[position]];
    const turn = card.turns[this.shown[place]];
    const known = knownOf(card, turn, position);
    node.classList.toggle("waiting", !known.value);
    node.classList.toggle("current", step.card?.[0] === place);
    node.classList.toggle("source", step.sources?.some(([source]) => source === place) ?? false);
    const part = (kind) => this.svg.getElementById(`a_${kind}${place}`);
    for (const kind of ["value", "grad"]) {
      const array = known[kind] ? turn[kind] : null;
      part(kind)?.setAttribute("class", known[kind] ? kind : `${kind} unknown`);
      this.#paint(part(kind), array, (room) => (array === null ? [] : figure(arrayAt(array), room, card.images)));
    }
    const pick = (chosen) => this.on.turn(place, chosen);
    this.#paint(part("trend"), `${position} ${this.shown[place]}`, (room) => [chart(card, this.shown[place], position, room, pick)]);
    if (card.count > 1) this.#rewrite(part("subtitle"), [turn.subtitle]);

    const fault = this.view.faults.find((fault) => fault.card[0] === place);
    if (!fault) return;
    const hasBegun = fault.card[1] === this.shown[place] && fault.step <= position;
    node.classList.toggle("sound", !hasBegun);
    node.classList.toggle("faulty", hasBegun);
    node.style.cssText = `--fill: ${card.look[0]}; --outline: ${card.look[1]}`;
    part("fault")?.setAttribute("class", hasBegun ? "" : "unknown");
  }

  #showLink(place, position) {
    const { steps, links, cards } = this.view;
    const { target, turns } = links[place];
    const node = this.svg.getElementById(`link${place}`);
    const isDone = position === steps.length - 1;
    const look = turns[this.shown[target]] ?? (isDone ? turns.findLast(Boolean) : null);
    const isTravelled = isDone || (look?.step >= 0 && look.step <= position);
    node.classList.toggle("waiting", !look || cards[target].turns[this.shown[target]].forward > position);
    node.classList.toggle("untravelled", !isTravelled);
    node.classList.toggle("blocked", isTravelled && Boolean(look?.isBlocked));
    node.classList.toggle("current", steps[position].links?.includes(place) ?? false);
    node.style.cssText = isTravelled && look?.colour ? `--width: ${look.width}px; --colour: ${look.colour}` : "";
    if (look?.lines?.length) this.#rewrite(node, look.lines, data.colours.gradient);
  }

  #paint(part, what, draw) {
    if (!part || this.#painted.get(part)?.what === what) return;
    const corners = [...part.querySelector("polygon").points];
    const [xs, ys] = ["x", "y"].map((axis) => corners.map((corner) => corner[axis]));
    const [x, y] = [Math.min(...xs), Math.min(...ys)];
    this.#replace(part, what, draw({ x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y }));
  }

  // Puts other lines where Graphviz wrote those of one turn.
  #rewrite(part, lines, fill) {
    if (!part || this.#painted.get(part)?.what === lines.join()) return;
    let { room } = this.#painted.get(part) ?? {};
    if (!room) {
      const old = [...part.querySelectorAll(fill ? `text[fill="${fill}"]` : "text")];
      const group = drawn("g", {}, ...old);
      part.append(group);
      room = group.getBBox();
      group.remove();
    }
    if (!room.width) return;
    const [size, pitch] = [fill ? 13 : 11.5, Math.min(15, (room.height + 6) / lines.length)];
    const y = (i) => room.y + room.height / 2 + (i - (lines.length - 1) / 2) * pitch;
    const texts = lines.map((line, i) => words(line, room.x + room.width / 2, y(i), size, 1.3 * room.width + 10));
    this.#replace(part, lines.join(), texts, room);
  }

  #replace(part, what, nodes, room) {
    this.#painted.get(part)?.group.remove();
    const group = part.appendChild(drawn("g", { class: "live" }, ...nodes));
    this.#painted.set(part, { what, group, room });
  }
}

function knownOf(card, turn, position) {
  return { value: card.isLeaf || turn.forward <= position, grad: turn.complete <= position };
}
