// What the user has decided. It is kept by each picture's content, so it holds for any batch that has the picture.
"use strict";

const work = (() => {
  const STORE = `finegrain-labels-${data.detector}`, UNDO_STEPS = 200;
  // `names` has each group's names by its id, and `places` each picture's group or bin by its key.
  let state = { names: {}, places: {} }, stored = null, isKept = true;
  const past = [], future = [];

  /** Takes in what another tab has stored. Returns whether there was any. */
  function refresh() {
    try {
      const text = localStorage.getItem(STORE);
      if (!isKept || text === null || text === stored) return false;
      [state, stored] = [JSON.parse(text), text];
      return true;
    } catch {
      isKept = false;
      return false;
    }
  }

  function store() {
    try {
      localStorage.setItem(STORE, (stored = JSON.stringify(state)));
    } catch {
      isKept = false;
    }
  }

  const isSame = (first, second) => first === second || JSON.stringify(first) === JSON.stringify(second);

  function put(part, key, value) {
    if (value === undefined) delete state[part][key];
    else state[part][key] = value;
  }

  /** One step that can be undone. Steps with the same `run`, such as the letters of one name, count as one. */
  function edit(change, run = null) {
    refresh();
    const entries = [];
    change((part, key, value) => {
      if (!isSame(state[part][key], value)) entries.push([part, key, state[part][key], value]);
      put(part, key, value);
    });
    if (!entries.length) return;
    if (run && past.at(-1)?.run === run && !future.length) past.at(-1).entries.push(...entries);
    else past.push({ run, entries });
    if (past.length > UNDO_STEPS) past.shift();
    future.length = 0;
    store();
  }

  /** What another tab has changed since is left as it is. */
  function travel(from, to) {
    if (!from.length) return;
    refresh();
    const entries = from.pop().entries.toReversed().map(([part, key, before, after]) => [part, key, after, before]);
    for (const [part, key, now, wanted] of entries) if (isSame(state[part][key], now)) put(part, key, wanted);
    to.push({ run: null, entries });
    store();
  }

  const isGroup = (id) => !BINS.has(id);
  const placeOf = (picture) => state.places[data.pictures[picture].key] ?? data.pictures[picture].place;
  const namesOf = (id) => state.names[id] ?? data.levels.map((_, depth) => proposals.get(id)?.ancestor[depth] ?? "");
  const newId = () => `u${Date.now().toString(36)}${Math.random().toString(36).slice(2, 6)}`;

  /** The pictures of each group and bin: the proposed groups by rank, then the user's, and then the bins. */
  function members() {
    const found = new Map([...proposals.keys(), ...Object.keys(state.names).sort()].map((id) => [id, []]));
    const bins = new Map([...BINS.keys()].map((id) => [id, []]));
    data.pictures.forEach((_, picture) => {
      const id = placeOf(picture);
      if (!bins.has(id) && !found.has(id)) found.set(id, []);
      (bins.get(id) ?? found.get(id)).push(picture);
    });
    return new Map([...found, ...bins].filter(([, pictures]) => pictures.length));
  }

  /** What goes into the table: a name at every level, none for what is irrelevant, or null. */
  function labelOf(id) {
    if (!isGroup(id)) return id === IRRELEVANT ? [] : null;
    const names = state.names[id]?.map((name) => name.trim());
    return names?.every(Boolean) ? names : null;
  }

  function place(set, pictures, id) {
    for (const picture of pictures) set("places", data.pictures[picture].key, id);
  }

  /** A proposed group that is worked on keeps its pictures, whatever a later `discover` proposes. */
  function pin(set, id) {
    if (proposals.has(id)) place(set, members().get(id) ?? [], id);
  }

  function withNames(set, names) {
    const isNamedSo = (id) => names.every(Boolean) && isSame(labelOf(id), names);
    const id = Object.keys(state.names).find(isNamedSo) ?? newId();
    set("names", id, state.names[id] ?? names);
    return id;
  }

  refresh();
  return {
    refresh, members, placeOf, namesOf, labelOf, isGroup,
    isKept: () => isKept,
    isBegun: (id) => Boolean(state.names[id]?.some((name) => name.trim())),
    canUndo: () => past.length > 0,
    canRedo: () => future.length > 0,
    undo: () => travel(past, future),
    redo: () => travel(future, past),
    move: (pictures, id) => edit((set) => (pin(set, id), place(set, pictures, id))),
    name(id, depth, text, run) {
      edit((set) => (pin(set, id), set("names", id, namesOf(id).with(depth, text))), run);
    },
    nameAll: (id, names) => edit((set) => (pin(set, id), set("names", id, names))),
    /** Each part has `pictures` and their `names`, or none if they are irrelevant. Returns the last one's group. */
    label(parts) {
      let id = null;
      edit((set) => {
        for (const { pictures, names } of parts) {
          id = names.length ? withNames(set, names) : IRRELEVANT;
          pin(set, id);
          place(set, pictures, id);
        }
      });
      return id;
    },
  };
})();
