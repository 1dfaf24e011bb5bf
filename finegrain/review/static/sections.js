// Drawing the groups. The screen is a function of `work`, and only what has changed is drawn again.
"use strict";

const sections = (() => {
  const PICTURES = 48, GROUPS = 30;
  const drawn = new Map(), shown = new Map(), selected = new Set();
  const longest = data.pictures.map(({ size }) => size).sort((first, second) => first - second), usualLongest = longest[Math.floor(0.97 * longest.length)];
  const note = element("p", { id: "about-view" }), empty = element("p");
  let members = new Map(), groupsShown = GROUPS;

  const button = (action, text) => {
    const made = element("button", {}, text);
    made.dataset.action = action;
    return made;
  };

  function controls(id) {
    if (id === SEARCH) return [button("accept", "Add the selected to the group (Enter)"), button("endSearch", "Close (X)")];
    if (!work.isGroup(id)) return [];
    const inputs = data.levels.map((level, depth) => {
      const input = element("input", { placeholder: level, ariaLabel: level, autocomplete: "off" });
      input.setAttribute("list", `level${depth}`);
      input.dataset.depth = depth;
      return input;
    });
    const buttons = { nameKnown: "A named class…", merge: "Merge into…", allIrrelevant: "All irrelevant", likeGroup: "More like these" };
    return [...inputs, ...Object.entries(buttons).map(([action, text]) => button(action, text))];
  }

  function newSection(id) {
    const proposal = proposals.get(id), remarks = proposal ? proposal.remarks.join(" ") : "";
    const grid = element("div", { className: "pictures", role: "listbox", ariaMultiSelectable: "true" });
    const section = element(
      "section", {},
      element("h2"),
      element("p", { className: "note" }, remarks),
      element("div", { className: "row" }, ...controls(id)),
      element("p", { className: "remark" }),
      element("div", { className: "body" }, grid, element("aside")),
      button("showMore", ""),
    );
    section.dataset.group = id;
    return { section, grid, images: new Map(), nearest: null };
  }

  function newImage(picture) {
    const { src, path, answer, nearest, size, sure } = data.pictures[picture];
    const title = answer ? `${path}\nJudged ${answer}\nNearest: ${pathOf(data.classes[nearest[0]])}, ${Math.round(100 * sure)}%` : path;
    const image = element("img", { loading: "lazy", decoding: "async", src, alt: path, title, role: "option" });
    image.dataset.picture = picture;
    image.style.setProperty("--size", Math.max(0.12, Math.min(1, size / usualLongest)));
    sight.watch(image);
    return image;
  }

  /** Leaves alone the children that stay, so that they keep the focus. */
  function arrange(parent, children) {
    const wanted = new Set(children);
    for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
    let next = parent.firstElementChild;
    for (const child of children) {
      if (child === next) next = next.nextElementSibling;
      else parent.insertBefore(child, next);
    }
  }

  function drawNames(id, section, remark) {
    section.className = work.labelOf(id) ? "ready" : work.isBegun(id) ? "unfinished" : "";
    Object.assign($(".remark", section), { textContent: remark.text, className: `remark ${remark.isWarning ? "warning" : "note"}` });
    section.querySelectorAll("input").forEach((input, depth) => {
      if (input.value !== work.namesOf(id)[depth]) input.value = work.namesOf(id)[depth];
    });
  }

  function draw(id, remarkOn) {
    if (!drawn.has(id)) drawn.set(id, newSection(id));
    const view = drawn.get(id), { section, grid } = view, pictures = members.get(id);
    const some = pictures.slice(0, shown.get(id) ?? PICTURES), more = section.lastChild;
    for (const [picture, image] of view.images) if (!some.includes(picture)) sight.forget(image);
    view.images = new Map(some.map((picture) => [picture, view.images.get(picture) ?? newImage(picture)]));
    some.forEach((picture, place) => (view.images.get(picture).tabIndex = place ? -1 : 0));
    arrange(grid, [...view.images.values()]);
    Object.assign(more, { textContent: `Show more of the other ${pictures.length - some.length}`, hidden: some.length === pictures.length });
    if (id === SEARCH) {
      section.className = "search";
      $("h2", section).textContent = search.target() ? `More like ${naming.titleOf(search.target())}` : "More like these";
      $("[data-action=accept]", section).hidden = !search.target();
      const given = search.isOutside() ? data.like.pictures.slice(0, 6).map((src) => element("img", { src, alt: "Your example" })) : [];
      $("aside", section).replaceChildren(...(given.length ? [element("p", { className: "note" }, "Your examples"), ...given] : []));
      return section;
    }
    $("h2", section).textContent = `${naming.titleOf(id)} (${pictures.length})`;
    if (work.isGroup(id)) {
      const waiting = work.labelOf(id) ? new Set(pictures.filter((picture) => !work.choiceOf(picture))) : new Set(), remark = remarkOn(id);
      const rest = ` ${waiting.size} of its pictures have no label yet, and a dashed edge. Look at them, and press C.`;
      drawNames(id, section, { ...remark, text: remark.text + (waiting.size ? rest : "") });
      for (const [picture, image] of view.images) image.classList.toggle("waiting", waiting.has(picture));
    }
    const guess = id.startsWith(GUESS) ? Number(id.slice(GUESS.length)) : -1;
    const nearest = guess >= 0 ? guess : work.isGroup(id) && data.classes.length ? nearestClass(pictures) : null;
    if (view.nearest !== nearest) {
      const name = element("p", { className: "note" }, guess < 0 ? "Nearest known class: " : "Known pictures of ", element("b", {}, pathOf(data.classes[nearest])));
      $("aside", section).replaceChildren(name, ...examplesOf(nearest));
      view.nearest = nearest;
    }
    return section;
  }

  function drawSelection() {
    for (const { images } of drawn.values()) {
      for (const [picture, image] of images) {
        if (image.ariaSelected !== String(selected.has(picture))) image.setAttribute("aria-selected", selected.has(picture));
      }
    }
    for (const picture of selected) if (![...drawn.values()].some(({ images }) => images.has(picture))) selected.delete(picture);
    $("#selected").textContent = `${selected.size} selected`;
  }

  function render() {
    members = views.members();
    const groups = [...members.keys()].filter((id) => !BINS.has(id)), remarkOn = naming.remarks(groups.filter(work.isGroup));
    groups.forEach(naming.titleOf);
    const labelled = data.pictures.filter((_, picture) => work.choiceOf(picture) && work.labelOf(work.placeOf(picture))).length;
    const ids = [...members.keys()].filter((id, place) => place < groupsShown || BINS.has(id) || shown.has(id));
    if (search.results().length) {
      members.set(SEARCH, search.results());
      ids.splice(ids.indexOf(search.target()) + 1, 0, SEARCH);
    }
    for (const [id, { images }] of drawn) {
      if (ids.includes(id)) continue;
      images.forEach(sight.forget);
      drawn.delete(id);
    }
    empty.textContent = data.pictures.length ? "Nothing is left to check here." : "There is nothing to review: the batch has no picture that could be judged.";
    note.textContent = views.note();
    arrange($("main"), [note, ...(ids.length ? ids.map((id) => draw(id, remarkOn)) : [empty])]);
    for (const tab of document.querySelectorAll("[data-view]")) tab.setAttribute("aria-selected", tab.dataset.view === views.name());
    Object.assign($("#sample"), { hidden: views.name() === "groups" || data.samples.length < 2, value: views.sample() ?? "" });
    $("#more-groups").hidden = groups.every((id) => drawn.has(id));
    $("#status").textContent = `${labelled} labelled`;
    $("#undo").ariaDisabled = !work.canUndo();
    $("#redo").ariaDisabled = !work.canRedo();
    drawSelection();
    if (!work.isKept()) say("This browser cannot store your work. Download the labels before you leave.");
  }

  /** Draws a group, and as many of its pictures as it takes to reach this one. */
  function reveal(id, picture) {
    const needed = (members.get(id)?.indexOf(picture) ?? 0) + 1;
    if (needed <= (drawn.get(id)?.images.size ?? 0)) return;
    shown.set(id, Math.max(shown.get(id) ?? PICTURES, Math.ceil(needed / PICTURES) * PICTURES));
    render();
  }

  return {
    render, selected, drawSelection,
    members: () => members,
    sectionOf: (id) => drawn.get(id)?.section,
    focus(id, picture = members.get(id)?.[0]) {
      if (!members.has(id)) return;
      reveal(id, picture);
      const image = drawn.get(id).images.get(picture);
      image?.focus();
      if (image) actions.follow(image); // A window in the background gets no focus events.
    },
    showMore(id) {
      shown.set(id, (shown.get(id) ?? PICTURES) + 4 * PICTURES);
      render();
    },
    showMoreGroups() {
      groupsShown += GROUPS;
      render();
    },
  };
})();
