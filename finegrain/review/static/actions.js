// What the buttons and the keys do. Each acts on pictures that are in sight, and says what it did.
"use strict";

const actions = (() => {
  const { selected } = sections;
  // Where the user is: a group, and a place among its pictures. It outlives the picture that was there.
  const cursor = { id: null, place: 0, rank: 0 };

  const picturesOf = (id) => sections.members().get(id) ?? [];
  const current = () => picturesOf(cursor.id)[Math.min(cursor.place, picturesOf(cursor.id).length - 1)];
  const numberOf = (image) => Number(image.dataset.picture);

  /** The picture in the large view; or the selection; or, for a key, the picture that has the focus. */
  function targets(isClick) {
    if (viewer.isOpen()) return [viewer.picture()];
    if (selected.size) {
      if (sight.onScreen().some((image) => selected.has(numberOf(image)))) return [...selected];
      $(".pictures [aria-selected=true]")?.focus();
      say(`Nothing was done, as the selection of ${counted(selected.size, "picture")} was out of sight. Here it is: repeat that, or press Esc.`);
      return [];
    }
    const focused = document.activeElement;
    if (!isClick && focused.matches("[data-picture]") && sight.isOnScreen(focused)) return [numberOf(focused)];
    say("Select some pictures first.");
    return [];
  }

  /** Draws the page, and puts the focus back where it was, or next to that. */
  function settle() {
    const before = { ...cursor }, focused = document.activeElement;
    sections.render();
    if (viewer.isOpen()) return viewer.refresh();
    if (focused.isConnected && focused.matches("section input, [data-picture]") && focused === document.activeElement) {
      return follow(focused);
    }
    const ids = [...sections.members().keys()], id = ids.includes(before.id) ? before.id : ids[Math.min(before.rank, ids.length - 1)];
    const place = id === before.id ? Math.min(before.place, picturesOf(id).length - 1) : 0;
    if (before.id !== null) sections.focus(id, picturesOf(id)[place]);
  }

  function follow(target) {
    const id = target.closest("section")?.dataset.group;
    if (id === undefined) return;
    const place = target.dataset.picture ? picturesOf(id).indexOf(numberOf(target)) : id === cursor.id ? cursor.place : 0;
    Object.assign(cursor, { id, place, rank: [...sections.members().keys()].indexOf(id) });
  }

  /** `edit` does the work, and returns the words that follow the number of pictures. */
  function change(pictures, edit) {
    if (!pictures.length) return;
    for (const picture of pictures) selected.delete(picture);
    say(`${counted(pictures.length, "picture")} ${edit()}.`, true);
    settle();
  }

  function startNaming(id) {
    if (!work.isGroup(id)) return say("These are in no group. Press N to put pictures into a new one.");
    if (views.name() !== "groups") actions.showView("groups");
    if (!sections.sectionOf(id)) sections.focus(id);
    const inputs = [...sections.sectionOf(id).querySelectorAll("input")];
    const input = inputs.find(({ value }) => !value.trim()) ?? inputs.at(-1);
    input.focus();
    input.select();
    follow(input);
  }

  const moveTo = (id, pictures) => change(pictures, () => (work.move(pictures, id), `moved to ${naming.titleOf(id).split(",")[0]}`));

  function chooseGroup(question, except, choose) {
    const groups = [...work.members().keys()].filter(work.isGroup);
    pick(question, [...groups, ...BINS.keys()].filter((id) => id !== except).map((id) => [id, naming.titleOf(id)]), choose);
  }

  function chooseClass(choose) {
    const named = [...work.members().keys()].map(work.labelOf).filter((names) => names?.length);
    const classes = new Map([...data.classes, ...named].map((names) => [pathOf(names), names]));
    pick("Which class?", [...classes].map(([path, names]) => [names, path]), choose);
  }

  /** A whole group's pictures are labelled only as far as they have been on the screen. */
  function moveGroup(from, to) {
    const all = picturesOf(from), seen = sight.seenOf(all), pictures = work.isGroup(to) ? all : seen;
    const rest = pictures.length < all.length ? `. The other ${all.length - seen.length} have not been on the screen, and stay` : "";
    change(pictures, () => (work.merge(from, pictures, to), `moved to ${naming.titleOf(to).split(",")[0]}${rest}`));
  }

  function confirm() {
    const isOpen = (picture) => !work.isDecided(picture) && (views.name() !== "groups" || work.labelOf(work.placeOf(picture)));
    const shown = viewer.isOpen() ? [viewer.picture()] : [...new Set(sight.onScreen().map(numberOf))];
    const pictures = shown.filter((picture) => isOpen(picture) && (viewer.isOpen() || !selected.has(picture)));
    if (!sight.hasHadTime("confirm")) return;
    if (!pictures.length) return say("Nothing on the screen waits to be confirmed.");
    if (views.name() === "groups") return change(pictures, () => (work.confirm(pictures), "confirmed"));
    const byGuess = Map.groupBy(pictures, (picture) => data.pictures[picture].guess);
    const parts = [...byGuess].map(([guess, own]) => ({ pictures: own, names: data.classes[guess], bin: GUESSED_BINS[guess] }));
    change(pictures, () => (work.label(parts), "confirmed"));
  }

  function findMore(pictures) {
    if (!pictures.length) return;
    views.show("groups");
    search.start(pictures);
    selected.clear();
    sections.render();
    sections.focus(SEARCH);
  }

  function step(offset) {
    if (cursor.id === null) return jump(0);
    const pictures = picturesOf(cursor.id);
    sections.focus(cursor.id, pictures[Math.max(0, Math.min(pictures.length - 1, cursor.place + offset))]);
  }

  function jump(offset) {
    const ids = [...sections.members().keys()].filter((id) => id !== SEARCH);
    if (sections.members().has(SEARCH)) ids.splice(ids.indexOf(search.target()) + 1, 0, SEARCH);
    sections.focus(ids[cursor.id === null ? 0 : Math.max(0, Math.min(ids.length - 1, ids.indexOf(cursor.id) + offset))]);
  }

  function select(pictures, isOn) {
    for (const picture of pictures) selected[isOn ? "add" : "delete"](picture);
    sections.drawSelection();
  }

  function download() {
    work.refresh();
    const { count, drawn, text } = table.write(), groups = [...work.members()].filter(([id]) => work.isGroup(id) && !work.labelOf(id));
    const begun = groups.filter(([id]) => work.isBegun(id)), unnamed = groups.length - begun.length;
    const leftOut = begun.map(([id, pictures]) => `${naming.titleOf(id)} (${counted(pictures.length, "picture")}), which lacks a name at some level`);
    if (unnamed) leftOut.push(`${counted(unnamed, "group")} with no name`);
    if (work.isEmpty()) return say("Nothing is labelled yet, so there is no table.");
    const done = `Downloaded the labels of ${counted(count, "picture")}${drawn ? `, with a random draw of ${drawn}` : ""}.`;
    say(leftOut.length ? `${done} Kept without a label: ${leftOut.join("; ")}.` : done);
    element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "labels.csv" }).click();
  }

  function travel(direction, words) {
    say(work[direction]() ? words : "");
    settle();
  }

  return {
    follow, settle, select, download, confirm,
    previous: () => step(-1),
    next: () => step(1),
    previousGroup: () => jump(-1),
    nextGroup: () => jump(1),
    backToPictures: () => step(0),
    toggle: () => current() !== undefined && select([current()], !selected.has(current())),
    selectGroup: () => select(cursor.id === SEARCH ? picturesOf(SEARCH).slice(0, cursor.place + 1) : sight.seenOf(picturesOf(cursor.id)), true),
    selectNone: () => select([...selected], false),
    enter: () => (cursor.id === SEARCH ? actions.accept() : cursor.id !== null && startNaming(cursor.id)),
    move(isClick) {
      const pictures = targets(isClick);
      if (pictures.length) chooseGroup(`Move ${counted(pictures.length, "picture")} to:`, null, (id) => moveTo(id, pictures));
    },
    merge() {
      const { id } = cursor;
      if (id !== null && work.isGroup(id)) chooseGroup(`Merge ${naming.titleOf(id)} into:`, id, (into) => moveGroup(id, into));
    },
    unknown: (isClick) => moveTo(UNKNOWN, targets(isClick)),
    irrelevant: (isClick) => moveTo(IRRELEVANT, targets(isClick)),
    allIrrelevant: () => moveGroup(cursor.id, IRRELEVANT),
    drop: (isClick) => moveTo(DROPPED, targets(isClick)),
    new(isClick) {
      const pictures = targets(isClick);
      let id = null;
      change(pictures, () => ((id = work.label([{ pictures, names: data.levels.map(() => "") }])), "moved to a new group"));
      if (id) startNaming(id);
    },
    known(isClick) {
      const pictures = targets(isClick);
      if (pictures.length) chooseClass((names) => change(pictures, () => (work.label([{ pictures, names }]), `labelled ${pathOf(names)}`)));
    },
    nameKnown() {
      const { id } = cursor;
      chooseClass((names) => change(sight.seenOf(picturesOf(id)), () => (work.nameAll(id, names), `labelled ${pathOf(names)}`)));
    },
    like: (isClick) => findMore(targets(isClick)),
    likeGroup: () => findMore(picturesOf(cursor.id)),
    accept: (isClick) => (search.target() ? moveTo(search.target(), targets(isClick)) : say("Press N for a new group, or M to move these to one.")),
    endSearch() {
      if (cursor.id === SEARCH) Object.assign(cursor, { id: search.target() ?? SEARCH, place: 0 });
      search.close();
      settle();
    },
    view: () => current() !== undefined && viewer.open(cursor.id, current()),
    showView(name, sample) {
      views.show(name, sample);
      search.close();
      selected.clear();
      Object.assign(cursor, { id: null, place: 0, rank: 0 });
      say("");
      sections.render();
      scrollTo(0, $("header").offsetHeight);
    },
    trueSize: () => $("#trueSize").setAttribute("aria-pressed", document.body.classList.toggle("true-size")),
    showMore: () => sections.showMore(cursor.id),
    undo: () => travel("undo", "The last step is undone."),
    redo: () => travel("redo", "That step is done again."),
    load: () => $("#file").click(),
  };
})();
