// CodeMirror, set up for short Python programs.

import { closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab, isolateHistory } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import { bracketMatching, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorState, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, highlightActiveLineGutter, highlightSpecialChars, keymap, lineNumbers } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { NUDGE, draggableNumbers } from "./numbers.js";

const setFault = StateEffect.define();
const fault = StateField.define({
  create: () => Decoration.none,
  update: (marks, { effects, changes }) => effects.find((effect) => effect.is(setFault))?.value ?? marks.map(changes),
  provide: (field) => EditorView.decorations.from(field),
});

export class Editor {
  // `changed` is told of each edit, and whether it was a number's nudge.
  constructor(parent, changed) {
    this.extensions = [
      lineNumbers(),
      highlightActiveLineGutter(),
      highlightSpecialChars(),
      history(),
      indentOnInput(),
      indentUnit.of("    "),
      bracketMatching(),
      closeBrackets(),
      pythonLanguage,
      syntaxHighlighting(classHighlighter),
      draggableNumbers,
      fault,
      keymap.of([{ key: "Mod-Enter", run: () => true }, ...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap, indentWithTab]),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": "Program", "aria-describedby": "hint" }),
      EditorView.updateListener.of(({ docChanged, transactions }) => docChanged && changed(transactions[0].isUserEvent(NUDGE))),
    ];
    this.view = new EditorView({ parent });
  }

  get text() {
    return this.view.state.doc.toString();
  }

  // Another program, with a history of its own.
  open(doc) {
    this.view.setState(EditorState.create({ doc, extensions: this.extensions }));
    this.view.scrollDOM.scrollTop = 0;
  }

  replace(insert) {
    this.view.dispatch({ changes: { from: 0, to: this.view.state.doc.length, insert }, annotations: isolateHistory.of("full") });
  }

  // With no number, no line is at fault.
  markFault(number, { scroll } = {}) {
    const lines = number ? [this.#line(number)] : [];
    const marks = Decoration.set(lines.map(({ from }) => Decoration.line({ class: "fault" }).range(from)));
    const scrolls = scroll ? lines.map(({ from }) => EditorView.scrollIntoView(from, { yMargin: 30 })) : [];
    this.view.dispatch({ effects: [setFault.of(marks), ...scrolls] });
  }

  goTo(number) {
    this.view.dispatch({ selection: { anchor: this.#line(number).to }, scrollIntoView: true });
    this.view.focus();
  }

  #line(number) {
    const { doc } = this.view.state;
    return doc.line(Math.max(1, Math.min(Math.trunc(number) || 1, doc.lines)));
  }
}
