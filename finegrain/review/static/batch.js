// The batch as `discover` or `sort` found it. These are plain scripts, since a browser loads no modules from a folder.
// Names and paths only ever become text nodes and attribute values.
"use strict";

const $ = (selector, root = document) => root.querySelector(selector);
const data = JSON.parse($("#data").textContent);

const UNGROUPED = "ungrouped", KNOWN = "known", UNKNOWN = "unknown", IRRELEVANT = "irrelevant", DROPPED = "dropped";
const BINS = new Map([
  [UNGROUPED, data.classes.length ? "Ungrouped, most unusual first" : "Ungrouped"],
  [UNKNOWN, "Unknown, of no class that has a name"],
  [IRRELEVANT, "Irrelevant"],
  [DROPPED, "Dropped"],
  [KNOWN, "Judged known, most unusual first"],
]);
// Sections that are no group. A picture's `guess` is the position of a known class, or one of `GUESSED_BINS`.
const SEARCH = "search", GUESS = "guess:", GUESSED_BINS = { "-1": UNKNOWN, "-2": IRRELEVANT };
const proposals = new Map(data.proposals.map((proposal) => [proposal.id, proposal]));

const pathOf = (names) => names.join(" / ");
const loosely = (name) => name.normalize("NFKC").toLowerCase().replace(/\s+/g, "");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text, offersUndo = false) {
  const undo = offersUndo ? [" ", element("button", { onclick: () => actions.undo() }, "Undo")] : [];
  $("#message").replaceChildren(...(text ? [text, ...undo] : []));
  $("#viewer .said").textContent = text;
}

/** The position of the known class that most of these pictures are nearest to. */
function nearestClass(pictures) {
  const counts = new Array(data.classes.length).fill(0);
  for (const picture of pictures) counts[data.pictures[picture].nearest[0]]++;
  return counts.reduce((best, count, index) => (count > counts[best] ? index : best), 0);
}

function examplesOf(index) {
  const alt = `A known picture of ${data.classes[index].at(-1)}`;
  const pictures = (data.examples[index] ?? []).map((src) => element("img", { loading: "lazy", src, alt }));
  return pictures.length ? pictures : [element("p", { className: "note" }, "The detector holds no pictures of it.")];
}
