// What the user has decided. It is kept by each picture's content, so it holds for any batch that has the picture.
"use strict";

const work = (() => {
  const STORE = `finegrain-labels-${data.detector}`, UNDO_STEPS = 200;
  const LAST_STORE = "finegrain-last-labels";
  // `names` has each group's names by its id, and `places` each picture's group or bin by its key. `seen` says how a
  // picture that the user has looked at was chosen. Only such a one has the label of its place.
  let state = { names: {}, places: {}, seen: {} }, stored = null, isKept = true;
  const past = [], future = [];

  function parsed(text) {
    const found = JSON.parse(text);
    return { seen: Object.fromEntries(found.seen ? [] : Object.keys(found.places).map((key) => [key, "likeness"])), ...found };
  }

  /** Labels go into the next detector through `add`. Drops and unnamed groups have only this way to its page. */
  function inherit() {
    try {
      const last = parsed(localStorage.getItem(localStorage.getItem(LAST_STORE)));
      const isCarried = (id) => (isGroup(id) ? !last.names[id]?.every(Boolean) : [DROPPED, UNKNOWN].includes(id));
      for (const [key, id] of Object.entries(last.places).filter(([key, id]) => keys.has(key) && isCarried(id))) {
        state.places[key] = id;
        if (!isGroup(id)) state.seen[key] = last.seen[key];
        else if (last.names[id]?.length === data.levels.length) state.names[id] = last.names[id];
      }
    } catch {
      // There is no earlier work.
    }
  }

  /** Takes in what another tab has stored. Returns whether there was any. */
  function refresh() {
    try {
      const text = localStorage.getItem(STORE);
      if (!isKept || text === null || text === stored) return false;
      [state, stored] = [parsed(text), text];
      return true;
    } catch {
      isKept = false;
      return false;
    }
  }

  function store() {
    try {
      localStorage.setItem(STORE, (stored = JSON.stringify(state)));
      localStorage.setItem(LAST_STORE, STORE);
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
    if (!from.length) return false;
    refresh();
    const entries = from.pop().entries.toReversed().map(([part, key, before, after]) => [part, key, after, before]);
    for (const [part, key, now, wanted] of entries) if (isSame(state[part][key], now)) put(part, key, wanted);
    to.push({ run: null, entries });
    store();
    return true;
  }

  const keys = new Set(data.pictures.map(({ key }) => key));
  const isGroup = (id) => !BINS.has(id) && id !== SEARCH && !id.startsWith(GUESS);
  const choiceOf = (picture) => state.seen[data.pictures[picture].key];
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

  function isDecided(picture) {
    const id = placeOf(picture);
    return Boolean(choiceOf(picture) && (labelOf(id) || id === UNKNOWN || id === DROPPED));
  }

  function putAll(set, part, pictures, value) {
    for (const picture of pictures) set(part, data.pictures[picture].key, value);
  }

  /** Proposed groups that are worked on keep their pictures, whatever a later `discover` proposes. */
  function pin(set, ids) {
    const wanted = new Set(ids.filter((id) => proposals.has(id)));
    for (const picture of wanted.size ? data.pictures.keys() : []) {
      if (wanted.has(placeOf(picture))) putAll(set, "places", [picture], placeOf(picture));
    }
  }

  function place(set, pictures, id, seen = pictures, choice = views.choice()) {
    pin(set, [id, ...pictures.map(placeOf)]);
    putAll(set, "places", pictures, id);
    putAll(set, "seen", seen, choice);
  }

  /** Naming a group labels those of its pictures that have been on the screen. */
  function setNames(set, id, names) {
    const own = [...data.pictures.keys()].filter((picture) => placeOf(picture) === id);
    place(set, own, id, sight.seenOf(own).filter((picture) => !choiceOf(picture)));
    set("names", id, names);
  }

  function withNames(set, names) {
    const isNamedSo = (id) => names.every(Boolean) && isSame(labelOf(id), names);
    const id = Object.keys(state.names).find(isNamedSo) ?? newId();
    set("names", id, state.names[id] ?? names);
    return id;
  }

  const isBegun = (id) => Boolean(state.names[id]?.some((name) => name.trim()));

  if (!refresh()) inherit();
  return {
    refresh, members, placeOf, namesOf, labelOf, isGroup, isDecided, isBegun, choiceOf,
    isPlaced: (picture) => data.pictures[picture].key in state.places,
    isEmpty: () => !Object.keys(state.places).some((key) => keys.has(key)),
    isKept: () => isKept,
    canUndo: () => past.length > 0,
    canRedo: () => future.length > 0,
    undo: () => travel(past, future),
    redo: () => travel(future, past),
    move: (pictures, id) => edit((set) => place(set, pictures, id)),
    confirm: (pictures) => edit((set) => putAll(set, "seen", pictures, views.choice())),
    /** A group with no name takes that of the one which joins it. */
    merge(from, pictures, to) {
      edit((set) => {
        const takesName = isGroup(to) && isBegun(from) && !labelOf(to) && (labelOf(from) || !isBegun(to));
        if (takesName) setNames(set, to, namesOf(from));
        place(set, pictures, to, sight.seenOf(pictures).filter((picture) => !choiceOf(picture)));
      });
    },
    name: (id, depth, text, run) => edit((set) => setNames(set, id, namesOf(id).with(depth, text)), run),
    nameAll: (id, names) => edit((set) => setNames(set, id, names)),
    /** Each part has `pictures`, and their `names` or a `bin`. Returns the last one's group. */
    label(parts) {
      let id = null;
      edit((set) => {
        for (const { pictures, names, bin, choice, isUnseen } of parts) {
          id = bin ?? withNames(set, names);
          place(set, pictures, id, isUnseen ? [] : pictures, choice);
        }
      });
      return id;
    },
  };
})();
