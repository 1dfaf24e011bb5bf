// What the buttons and the keys do.
"use strict";

const actions = (() => {
  const { selected } = sections, FARTHEST_JUMP = 600;
  // Where the user is: a group, and a place among its pictures. It outlives the picture that was there.
  const cursor = { id: null, place: 0, rank: 0 };

  const picturesOf = (id) => sections.members().get(id) ?? [];
  const current = () => picturesOf(cursor.id)[Math.min(cursor.place, picturesOf(cursor.id).length - 1)];

  function isOnScreen(image) {
    const { top, bottom } = image.getBoundingClientRect();
    return bottom > $("#tools").getBoundingClientRect().bottom && top < innerHeight;
  }

  /** The selection. But a picture that has the focus comes before a selection that cannot be seen. */
  function targets() {
    const hasFocus = document.activeElement.matches("[data-picture]"), picture = current();
    const isSeen = () => [...document.querySelectorAll(".pictures [aria-selected=true]")].some(isOnScreen);
    if (selected.size && (!hasFocus || selected.has(picture) || isSeen())) return [...selected];
    if (picture === undefined) say("Select some pictures first.");
    return picture === undefined ? [] : [picture];
  }

  /** Draws the page, and puts the focus back where it was, or next to that. */
  function settle() {
    const before = { ...cursor }, focused = document.activeElement;
    sections.render();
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
    const place = target.dataset.picture ? picturesOf(id).indexOf(Number(target.dataset.picture)) : id === cursor.id ? cursor.place : 0;
    Object.assign(cursor, { id, place, rank: [...sections.members().keys()].indexOf(id) });
  }

  function change(pictures, edit) {
    if (!pictures.length) return;
    say("");
    for (const picture of pictures) selected.delete(picture);
    edit(pictures);
    settle();
  }

  function startNaming(id) {
    if (!work.isGroup(id)) return say("These are in no group. Press N to put pictures into a new one.");
    if (!sections.sectionOf(id)) sections.focus(id);
    const inputs = [...sections.sectionOf(id).querySelectorAll("input")];
    const input = inputs.find(({ value }) => !value.trim()) ?? inputs.at(-1);
    input.focus();
    input.select();
    follow(input);
  }

  const moveTo = (id, pictures = targets()) => change(pictures, () => work.move(pictures, id));

  function chooseGroup(question, pictures, except) {
    const groups = [...sections.members().keys()].filter((id) => id !== SEARCH && work.isGroup(id));
    const entries = [...groups, ...BINS.keys()].filter((id) => id !== except).map((id) => [id, naming.titleOf(id)]);
    if (pictures.length) pick(question, entries, (id) => moveTo(id, pictures));
  }

  const chooseClass = (choose) => pick("Which known class?", data.classes.map((names) => [names, pathOf(names)]), choose);

  function findMore(pictures) {
    if (!pictures.length) return;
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
    const { count, text } = table.write(), groups = [...work.members()].filter(([id]) => work.isGroup(id) && !work.labelOf(id));
    const begun = groups.filter(([id]) => work.isBegun(id)), unnamed = groups.length - begun.length;
    const leftOut = begun.map(([id, pictures]) => `${naming.titleOf(id)} (${counted(pictures.length, "picture")}), which lacks a name at some level`);
    if (unnamed) leftOut.push(`${counted(unnamed, "group")} with no name`);
    const done = count ? `Downloaded the labels of ${counted(count, "picture")}.` : "Nothing is labelled yet, so there is no table.";
    say(leftOut.length ? `${done} Left out: ${leftOut.join("; ")}.` : done);
    if (!count) return;
    element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "labels.csv" }).click();
  }

  return {
    follow, settle, select, download,
    previous: () => step(-1),
    next: () => step(1),
    previousGroup: () => jump(-1),
    nextGroup: () => jump(1),
    backToPictures: () => step(0),
    toggle: () => current() !== undefined && select([current()], !selected.has(current())),
    selectGroup: () => select(cursor.id === SEARCH ? picturesOf(SEARCH).slice(0, cursor.place + 1) : picturesOf(cursor.id), true),
    selectNone: () => select([...selected], false),
    enter: () => (cursor.id === SEARCH ? actions.accept() : cursor.id !== null && startNaming(cursor.id)),
    move: () => chooseGroup("Move the pictures to:", targets()),
    merge: () => cursor.id !== SEARCH && chooseGroup("Merge this group into:", picturesOf(cursor.id), cursor.id),
    irrelevant: () => moveTo(IRRELEVANT),
    allIrrelevant: () => moveTo(IRRELEVANT, picturesOf(cursor.id)),
    drop: () => moveTo(DROPPED),
    new() {
      let id = null;
      change(targets(), (pictures) => (id = work.label([{ pictures, names: data.levels.map(() => "") }])));
      if (id) startNaming(id);
    },
    known() {
      const pictures = targets();
      if (pictures.length) chooseClass((names) => change(pictures, () => work.label([{ pictures, names }])));
    },
    nameKnown() {
      const { id } = cursor;
      chooseClass((names) => change(picturesOf(id), () => work.nameAll(id, names)));
    },
    like: () => findMore(targets()),
    likeGroup: () => findMore(picturesOf(cursor.id)),
    accept: () => (search.target() ? moveTo(search.target()) : say("Press N for a new group, or M to move these to one.")),
    endSearch() {
      if (cursor.id === SEARCH) Object.assign(cursor, { id: search.target() ?? SEARCH, place: 0 });
      search.close();
      settle();
    },
    view() {
      const { id } = cursor, pictures = picturesOf(id).slice(0, cursor.place + FARTHEST_JUMP);
      if (pictures.length) viewer.open(pictures, current(), (picture) => sections.focus(id, picture));
    },
    showMore: () => sections.showMore(cursor.id),
    undo: () => (work.undo(), settle()),
    redo: () => (work.redo(), settle()),
    load: () => $("#file").click(),
  };
})();
