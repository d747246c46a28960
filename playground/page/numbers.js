// Changing a number in the code: by dragging it sideways, or with Alt and the up and down arrows.

import { isolateHistory } from "@codemirror/commands";
import { syntaxTree } from "@codemirror/language";
import { Prec, Transaction } from "@codemirror/state";
import { Decoration, EditorView, ViewPlugin, keymap } from "@codemirror/view";

export const NUDGE = "input.nudge";
const PIXELS_PER_STEP = 8;
const DECIMAL = /^(-?\d{0,9}(?:\.(\d{0,6}|0{0,9}\d{1,6}))?)([eE][-+]?\d+)?$/;
const mark = Decoration.mark({ class: "number", attributes: { title: "Drag sideways, or press Alt+↑ and Alt+↓" } });

// The numbers that touch a range, each with its minus sign.
function numbersIn(state, from, to) {
  const found = [];
  syntaxTree(state).iterate({
    from,
    to,
    enter({ name, node }) {
      if (name !== "Number") return;
      let { from, to } = node;
      if (/^\.(?!\w)/.test(state.sliceDoc(to, to + 2))) to += 1; // the parser leaves out the point of "2."
      const after = state.sliceDoc(to, to + 20);
      const needsBrackets = /^\s*\*\*/.test(after); // -2 ** 2 is not the square of -2
      const sign = syntaxTree(state).resolveInner(from, -1);
      if (state.sliceDoc(from - 1, from) === "-" && sign.parent?.name === "UnaryExpression" && !needsBrackets) from -= 1;
      const text = state.sliceDoc(from, to);
      if (DECIMAL.test(text) && !after.startsWith(".")) found.push({ from, to, text, needsBrackets });
    },
  });
  return found;
}

const numberAt = (state, at) => numbersIn(state, at - 1, at + 1).find(({ from, to }) => from <= at && at <= to);

// A step is one in the last place that is written, so an integer stays an integer.
function moved({ text, needsBrackets }, steps) {
  if (!steps) return text;
  const [, mantissa, decimals, exponent = ""] = text.match(DECIMAL);
  const places = decimals === undefined ? 0 : decimals.length || 1;
  const units = Math.round(mantissa * 10 ** places) + steps;
  const result = (units / 10 ** places).toFixed(places) + exponent;
  return units < 0 && needsBrackets ? `(${result})` : result;
}

function nudge(view, steps) {
  const number = numberAt(view.state, view.state.selection.main.head);
  if (!number) return false;
  const insert = moved(number, steps);
  const anchor = number.from + insert.replace(")", "").length;
  view.dispatch({ changes: { from: number.from, to: number.to, insert }, selection: { anchor }, userEvent: NUDGE });
  return true;
}

function drag(view, start) {
  const span = start.target.closest(".number");
  const number = span && start.button === 0 && start.isPrimary && !start.shiftKey && numberAt(view.state, view.posAtDOM(span) + 1);
  if (!number) return;
  const surface = view.scrollDOM; // the number's own element is replaced at each change
  const listeners = new AbortController();
  let [text, doc, hasMoved] = [number.text, view.state.doc, false];
  const replacing = (insert) => ({ from: number.from, to: number.from + text.length, insert });
  const unrecorded = Transaction.addToHistory.of(false);

  function move(event) {
    if (view.state.doc !== doc) return end();
    const steps = Math.trunc((event.clientX - start.clientX) / PIXELS_PER_STEP);
    const insert = moved(number, steps);
    if (insert === text) return;
    surface.setPointerCapture(start.pointerId);
    surface.classList.add("dragging");
    view.dispatch({ changes: replacing(insert), annotations: unrecorded, userEvent: NUDGE });
    [text, doc, hasMoved] = [insert, view.state.doc, true];
  }

  function end(event) {
    listeners.abort();
    surface.classList.remove("dragging");
    if (view.state.doc !== doc) return;
    if (text !== number.text) {
      // Done again in one go, so that one undo takes back the whole drag.
      const back = view.state.update({ changes: replacing(number.text), annotations: unrecorded });
      const changes = { from: number.from, to: number.to, insert: text };
      view.dispatch([back, back.state.update({ changes, annotations: isolateHistory.of("full") })]);
    } else if (!hasMoved && event?.type === "pointerup" && event.pointerType === "mouse") {
      view.dispatch({ selection: { anchor: view.posAtCoords({ x: start.clientX, y: start.clientY }, false) } });
      view.focus();
    }
  }

  for (const [type, listener] of Object.entries({ pointermove: move, pointerup: end, pointercancel: end })) {
    addEventListener(type, (event) => event.pointerId === start.pointerId && listener(event), { signal: listeners.signal });
  }
  // The editor would take the mouse's drag for a selection.
  surface.addEventListener("mousedown", (event) => {
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true, signal: listeners.signal });
}

function marks(view) {
  const numbers = numbersIn(view.state, view.viewport.from, view.viewport.to);
  return Decoration.set(numbers.map(({ from, to }) => mark.range(from, to)));
}

export const draggableNumbers = [
  EditorView.decorations.of(marks),
  ViewPlugin.define(() => ({}), { eventObservers: { pointerdown: (event, view) => drag(view, event) } }),
  EditorView.domEventHandlers({
    dblclick(event, view) {
      const span = event.target.closest(".number");
      const number = span && numberAt(view.state, view.posAtDOM(span) + 1);
      if (number) view.dispatch({ selection: { anchor: number.from, head: number.to } });
    },
  }),
  Prec.high(keymap.of([
    { key: "Alt-ArrowUp", run: (view) => nudge(view, 1), shift: (view) => nudge(view, 10) },
    { key: "Alt-ArrowDown", run: (view) => nudge(view, -1), shift: (view) => nudge(view, -10) },
  ])),
];
