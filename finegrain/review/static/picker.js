// A list to choose from. Nothing is chosen until an entry is clicked, or marked and confirmed.
"use strict";

/** `entries` are pairs of a value and its text. */
function pick(question, entries, choose) {
  const SHOWN = 100, dialog = $("#picker"), input = $("input", dialog), list = $("[role=listbox]", dialog);
  let fitting = [], marked = -1;

  function finish(entry) {
    dialog.close();
    choose(entry[0]);
  }

  function mark(place) {
    marked = Math.max(-1, Math.min(place, fitting.length - 1));
    [...list.children].forEach((option, position) => option.setAttribute("aria-selected", position === marked));
    list.children[marked]?.scrollIntoView({ block: "nearest" });
  }

  input.oninput = () => {
    const typed = loosely(input.value), isNumber = /^\d+$/.test(typed) && entries.some(([, text]) => /^Group \d/.test(text));
    const isExact = ([, text]) => (isNumber ? text.match(/^Group (\d+)/)?.[1] : loosely(text.split(/ \/ |: /).at(-1))) === typed;
    fitting = entries.filter(([, text]) => loosely(text).includes(typed)).sort((first, second) => isExact(second) - isExact(first)).slice(0, SHOWN);
    list.replaceChildren(...fitting.map((entry) => element("div", { role: "option", onclick: () => finish(entry) }, entry[1])));
    mark(typed && (!isNumber || fitting.some(isExact)) ? 0 : -1);
  };
  dialog.onkeydown = (event) => {
    const action = {
      ArrowDown: () => mark(marked + 1),
      ArrowUp: () => mark(marked - 1),
      Enter: () => marked >= 0 && finish(fitting[marked]),
      Escape: () => dialog.close(),
    }[event.key];
    event.stopPropagation();
    if (action) event.preventDefault();
    action?.();
  };
  $("b", dialog).textContent = question;
  input.value = "";
  input.oninput();
  dialog.showModal();
}
