// Mouse, keyboard and other tabs.
"use strict";

const KEYS = {
  arrowleft: "previous", arrowright: "next", arrowup: "previousGroup", arrowdown: "nextGroup",
  " ": "toggle", a: "selectGroup", escape: "selectNone", enter: "enter",
  v: "view", l: "like", x: "endSearch", m: "move", g: "merge", n: "new", k: "known", i: "irrelevant",
  d: "drop", delete: "drop", u: "undo", r: "redo", o: "load", s: "download", c: "confirm", q: "unknown", t: "trueSize",
};
const VIEW_KEYS = { 1: "groups", 2: "check", 3: "suggested", 4: "random" }, REPEATING = /^(previous|next|undo|redo)/;
let anchor = null, visits = 0, lastClicked = null;

function onKeyInName(event) {
  const next = event.target.nextElementSibling;
  if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "Enter" && next?.matches("input")) next.focus();
  else actions.backToPictures();
}

document.onkeydown = (event) => {
  const { target, ctrlKey, metaKey, shiftKey, altKey } = event, key = event.key.toLowerCase();
  const shortcuts = { s: "download", ...(target.matches("input") ? {} : { z: shiftKey ? "redo" : "undo", y: "redo" }) };
  if (altKey || $("dialog[open]")) return;
  if (target.matches("input") && !ctrlKey && !metaKey) return onKeyInName(event);
  if (target.matches("button") && [" ", "enter"].includes(key)) return;
  if (VIEW_KEYS[key] && !ctrlKey && !metaKey && !target.matches("select")) return actions.showView(VIEW_KEYS[key]);
  if (target.matches("select")) return;
  const name = (ctrlKey || metaKey ? shortcuts : KEYS)[key];
  if (!name) return;
  event.preventDefault();
  if (!event.repeat || REPEATING.test(name)) actions[name](false);
};

// The second click of a double click would land on whatever has moved into that place. Not every browser counts clicks.
let earlierClick = null, isSecondClick = false;
document.addEventListener("click", (click) => {
  const isSame = earlierClick?.x === click.x && earlierClick.y === click.y && click.timeStamp - earlierClick.timeStamp < 400;
  [isSecondClick, earlierClick] = [click.detail > 1 || (click.detail === 1 && isSame), click];
}, true);

for (const button of document.querySelectorAll("#tools button")) {
  button.onclick = () => {
    if (button.dataset.view) actions.showView(button.dataset.view);
    else if (!isSecondClick || REPEATING.test(button.id)) actions[button.id](true);
  };
}
$("#sample").append(new Option("All samples", ""), ...data.samples.map((name, number) => new Option(name, number)));
$("#sample").onchange = ({ target }) => {
  actions.showView(views.name(), target.value === "" ? null : Number(target.value));
  target.blur();
};
$("#more-groups").onclick = sections.showMoreGroups;

$("main").addEventListener("focusin", ({ target }) => {
  visits++;
  actions.follow(target);
});

$("main").oninput = ({ target }) => {
  work.name(target.closest("section").dataset.group, Number(target.dataset.depth), target.value, `visit ${visits}`);
  sections.render();
};

$("main").onclick = ({ target, shiftKey }) => {
  if (isSecondClick && (target !== lastClicked || target.dataset.action)) return;
  lastClicked = target;
  actions.follow(target);
  if (target.dataset.action) return actions[target.dataset.action](true);
  if (!target.dataset.picture) return;
  const picture = Number(target.dataset.picture), pictures = sections.members().get(target.closest("section").dataset.group);
  const ends = [pictures.indexOf(anchor), pictures.indexOf(picture)].sort((first, second) => first - second);
  if (shiftKey && ends[0] >= 0) actions.select(pictures.slice(ends[0], ends[1] + 1), true);
  else actions.toggle();
  anchor = picture;
};

$("main").ondblclick = ({ target }) => target.dataset.picture && target === lastClicked && actions.view();

$("#file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  const text = await file.text();
  target.value = "";
  say(text.includes("\ufffd") ? "That table is not in UTF-8, so nothing is loaded. Save it as CSV UTF-8." : table.read(text));
  actions.settle();
};

for (const event of ["storage", "focus"]) addEventListener(event, () => work.refresh() && actions.settle());

data.levels.forEach((_, depth) => {
  const names = [...new Set(data.classes.map((lineage) => lineage[depth]))];
  document.body.append(element("datalist", { id: `level${depth}` }, ...names.map((name) => new Option(name))));
});
sections.render();
