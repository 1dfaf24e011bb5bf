// The review page of `finegrain discover`. Names and paths only ever become text nodes and attribute values.
"use strict";

const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const UNGROUPED = -1, IRRELEVANT = -2, DROPPED = -3;
const FIXED = new Map([[UNGROUPED, "Ungrouped, most unusual first"], [IRRELEVANT, "Irrelevant"], [DROPPED, "Dropped"]]);
const KINDS = { undecided: "Undecided", new: "A new class", known: "A known class", irrelevant: "Irrelevant" };
const PAGE = 60, UNDO_STEPS = 200, STORE = `finegrain-review-${data.id}`;

const newGroup = (kind, start = [], known = -1) => ({ kind, known, lineage: data.levels.map((_, depth) => start[depth] ?? "") });
const classIndex = (lineage) => data.classes.findIndex((own) => own.every((name, depth) => name === lineage[depth]));
let state = { places: data.places, groups: data.groups.map((own) => newGroup("undecided", own.ancestor, classIndex(own.nearest))) };
let past = [], future = [], members = new Map(), anchor = null, isStored = true;
const selected = new Set(), shown = new Map(), sections = new Map(), images = new Map();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// ---- What the user has decided

function lineageOf(id) {
  const group = state.groups[id];
  if (id === IRRELEVANT || group?.kind === "irrelevant") return [];
  if (group?.kind === "known") return data.classes[group.known] ?? null;
  return group?.kind === "new" && group.lineage.every(Boolean) ? group.lineage : null;
}

const titleOf = (id) => FIXED.get(id) ?? `Group ${id + 1}${lineageOf(id)?.length ? `: ${lineageOf(id).at(-1)}` : ""}`;

function change(edit) {
  const before = JSON.stringify(state);
  edit();
  if (JSON.stringify(state) !== before) [past, future] = [[...past.slice(-UNDO_STEPS), before], []];
  store();
}

function travel(from, to) {
  if (!from.length) return;
  to.push(JSON.stringify(state));
  state = JSON.parse(from.pop());
  store();
}

function store() {
  try {
    localStorage.setItem(STORE, JSON.stringify(state));
  } catch {
    isStored = false;
  }
  render();
}

function targets() {
  const focused = document.activeElement.dataset.picture;
  return selected.size ? [...selected] : focused ? [Number(focused)] : [];
}

function moveTo(place, pictures = targets()) {
  if (!pictures.length) return;
  const own = members.get(state.places[pictures[0]]), moving = new Set(pictures);
  const next = own.find((other) => other > pictures[0] && !moving.has(other)) ?? own.findLast((other) => !moving.has(other));
  const id = typeof place === "number" ? place : state.groups.length;
  select([], false, true);
  change(() => {
    if (id !== place) state.groups.push(place);
    for (const picture of pictures) state.places[picture] = id;
  });
  (id === place ? images.get(next) : sections.get(id).querySelector(".known, input:last-of-type"))?.focus();
}

function csv() {
  const cell = (text) => `"${(/^[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const rows = [["path", ...data.levels, "irrelevant"]];
  for (const [id, pictures] of members) {
    const lineage = lineageOf(id);
    const labels = lineage && [...data.levels.map((_, depth) => lineage[depth] ?? ""), lineage.length ? "" : "yes"];
    for (const picture of labels ? pictures : []) rows.push([data.pictures[picture].path, ...labels]);
  }
  return `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\n")}\n`;
}

// ---- Drawing

function image(picture) {
  if (!images.has(picture)) {
    const { src, path, answer } = data.pictures[picture];
    const made = element("img", { loading: "lazy", src, alt: path, title: `${path}\n${answer}`, role: "option", tabIndex: -1 });
    made.dataset.picture = picture;
    made.ariaSelected = selected.has(picture);
    images.set(picture, made);
  }
  return images.get(picture);
}

// Long lists are filled when they are about to be used, which keeps hundreds of groups quick.
function menu(made, label, entries, choose, current = "") {
  const fill = () => {
    made.replaceChildren(new Option(label, ""), ...entries().map(([value, text]) => new Option(text, value)));
    made.value = current;
  };
  const own = current === "" ? [] : entries().filter(([value]) => value === current);
  made.replaceChildren(new Option(label, ""), ...own.map(([value, text]) => new Option(text, value, true, true)));
  made.onfocus = made.onpointerenter = fill;
  made.onchange = () => made.value !== "" && choose(Number(made.value));
  return made;
}

const destinations = (except) => [...members.keys()].filter((id) => id !== except).map((id) => [id, titleOf(id)]);

function controls(id) {
  const group = () => state.groups[id];
  const kind = element("select", { className: "kind", ariaLabel: "What this group is" });
  kind.append(...Object.entries(KINDS).map(([value, text]) => new Option(text, value, false, value === group().kind)));
  kind.onchange = () => change(() => (group().kind = kind.value));
  const names = data.levels.map((level, depth) => {
    const input = element("input", { value: group().lineage[depth], placeholder: level, ariaLabel: level, className: `level${depth}` });
    input.setAttribute("list", `level${depth}`);
    input.onchange = () => change(() => Object.assign(group(), { kind: "new" }).lineage.splice(depth, 1, input.value.trim()));
    return input;
  });
  const classes = () => data.classes.map((lineage, index) => [index, lineage.join(" / ")]);
  const known = element("select", { className: "known", ariaLabel: "The known class" });
  menu(known, "Which class?", classes, (index) => change(() => (group().known = index)), group().known < 0 ? "" : group().known);
  const merge = element("select", { className: "merge", ariaLabel: "Merge this group into another" });
  menu(merge, "Merge into…", () => destinations(id), (other) => moveTo(other, members.get(id)));
  return [kind, ...({ known: [known], irrelevant: [] }[group().kind] ?? names), merge];
}

function comparison({ nearest, examples, ancestor, suggestion }) {
  const line = (label, text) => (text ? [element("p", { className: "note" }, `${label}: `, element("b", {}, text))] : []);
  const pictures = examples.map((src) => element("img", { loading: "lazy", src, alt: `A training picture of ${nearest.at(-1)}` }));
  const lines = [...line("Likeliest name", suggestion), ...line("Likely ancestor", ancestor.join(" / "))];
  return element("aside", {}, ...lines, ...line("Nearest known class", nearest.join(" / ")), ...pictures);
}

function newSection(id) {
  const grid = element("div", { className: "pictures", role: "listbox", ariaMultiSelectable: true });
  const body = element("div", { className: "body" }, grid, ...(data.groups[id] ? [comparison(data.groups[id])] : []));
  const more = element("button", { className: "more", onclick: () => showMore(id) });
  return element("section", { id: `group${id}` }, element("h2"), element("div", { className: "row" }), body, more);
}

function showMore(id) {
  shown.set(id, (shown.get(id) ?? PAGE) + 5 * PAGE);
  render();
}

function draw(id, pictures) {
  if (!sections.has(id)) sections.set(id, newSection(id));
  const section = sections.get(id), group = state.groups[id], some = pictures.slice(0, shown.get(id) ?? PAGE);
  const [title, row, body, more] = section.children;
  const isUnfinished = group && group.kind !== "undecided" && !lineageOf(id);
  section.className = isUnfinished ? "unfinished" : lineageOf(id) ? "ready" : "";
  title.textContent = `${titleOf(id)} (${pictures.length})${isUnfinished ? ", not yet named at every level" : ""}`;
  Object.assign(more, { textContent: `Show more of the other ${pictures.length - some.length}`, hidden: some.length === pictures.length });
  if (section.drawn !== String(some)) body.firstChild.replaceChildren(...some.map(image));
  some.forEach((picture, place) => (image(picture).tabIndex = place ? -1 : 0));
  section.drawn = String(some);
  // Controls are kept while they stay the same ones, so that typing and tabbing go on undisturbed.
  const layout = group && ({ known: `known ${group.known}`, irrelevant: "none" }[group.kind] ?? "names");
  if (section.layout !== layout) {
    const focused = row.contains(document.activeElement) && document.activeElement.className;
    section.layout = layout;
    row.replaceChildren(...controls(id));
    if (focused) row.querySelector(`.${focused}`)?.focus();
  }
  if (group) row.firstChild.value = group.kind;
  row.querySelectorAll("input").forEach((input, depth) => (input.value = group.lineage[depth]));
  return section;
}

function render() {
  members = new Map([...state.groups.keys(), ...FIXED.keys()].map((id) => [id, []]));
  state.places.forEach((id, picture) => members.get(id).push(picture));
  for (const [id, pictures] of members) if (!pictures.length && !FIXED.has(id)) members.delete(id);
  const filled = [...members].filter(([, pictures]) => pictures.length), drawn = filled.map(([id, own]) => draw(id, own));
  for (const section of [...$("main").children]) if (!drawn.includes(section)) section.remove();
  drawn.forEach((section, place) => $("main").children[place] === section || $("main").insertBefore(section, $("main").children[place]));
  const labelled = filled.reduce((sum, [id, pictures]) => sum + (lineageOf(id) ? pictures.length : 0), 0);
  $("#status").textContent = `${labelled} labelled${isStored ? "" : ". This browser cannot store your work: download it before you leave"}`;
  $("#undo").disabled = !past.length;
  $("#redo").disabled = !future.length;
  menu($("#move"), "Move to…", destinations, moveTo);
  select([], true);
}

function select(pictures, isOn, alone = false) {
  const mark = (picture, on) => {
    selected[on ? "add" : "delete"](picture);
    if (images.has(picture)) images.get(picture).ariaSelected = on;
  };
  for (const picture of alone ? [...selected] : []) mark(picture, false);
  for (const picture of pictures) mark(picture, isOn);
  $("#selected").textContent = `${selected.size} selected`;
  for (const id of ["move", "new", "known", "irrelevant", "drop"]) $(`#${id}`).disabled = !selected.size;
}

// ---- Mouse and keyboard

const actions = {
  new: () => moveTo(newGroup("new")),
  known: () => moveTo(newGroup("known")),
  irrelevant: () => moveTo(IRRELEVANT),
  drop: () => moveTo(DROPPED),
  undo: () => travel(past, future),
  redo: () => travel(future, past),
  download() {
    const href = URL.createObjectURL(new Blob([csv()], { type: "text/csv" }));
    element("a", { href, download: "labels.csv" }).click();
  },
};
for (const [id, action] of Object.entries(actions)) $(`#${id}`).onclick = action;

$("main").onclick = ({ target, shiftKey }) => {
  if (!target.dataset.picture) return;
  const picture = Number(target.dataset.picture), own = members.get(state.places[picture]);
  const isRange = shiftKey && own.includes(anchor);
  const range = own.filter((other) => other >= Math.min(anchor, picture) && other <= Math.max(anchor, picture));
  select(isRange ? range : [picture], isRange || !selected.has(picture));
  anchor = picture;
};

document.onkeydown = (event) => {
  const { target, ctrlKey, metaKey, shiftKey, altKey } = event, key = event.key.toLowerCase();
  if (target.matches("input, select") || altKey || ((ctrlKey || metaKey) && key !== "z")) return;
  const picture = Number(target.dataset.picture), id = state.places[picture], section = target.closest("section");
  const enter = (other) => (section ? other : $("section"))?.querySelector("[data-picture]").focus();
  const onPicture = id === undefined ? {} : {
    " ": () => select([picture], !selected.has(picture)),
    a: () => select(members.get(id), true),
    enter: () => section.querySelector(".known, input:last-of-type, .kind")?.focus(),
    arrowleft: () => target.previousSibling?.focus(),
    arrowright() {
      if (!target.nextSibling) showMore(id);
      (target.nextSibling ?? target).focus();
    },
  };
  const action = {
    arrowright: () => enter(section),
    arrowdown: () => enter(section?.nextSibling),
    arrowup: () => enter(section?.previousSibling),
    escape: () => select([], false, true),
    m() {
      select(targets(), true);
      $("#move").focus();
      if (selected.size) $("#move").showPicker?.();
    },
    n: actions.new, k: actions.known, i: actions.irrelevant, d: actions.drop, delete: actions.drop, u: actions.undo,
    z: shiftKey ? actions.redo : actions.undo,
    ...onPicture,
  }[key];
  if (action) event.preventDefault();
  action?.();
};

data.levels.forEach((_, depth) => {
  const names = [...new Set(data.classes.map((lineage) => lineage[depth]))];
  document.body.append(element("datalist", { id: `level${depth}` }, ...names.map((name) => new Option(name))));
});
try {
  state = JSON.parse(localStorage.getItem(STORE)) ?? state;
} catch {
  isStored = false;
}
render();
