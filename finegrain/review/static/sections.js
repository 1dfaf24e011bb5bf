// Drawing the groups. The screen is a function of `work`, and only what has changed is drawn again.
"use strict";

const sections = (() => {
  const PICTURES = 48, GROUPS = 30;
  const drawn = new Map(), shown = new Map(), selected = new Set();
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
    const buttons = { nameKnown: "A known class…", merge: "Merge into…", allIrrelevant: "All irrelevant", likeGroup: "More like these" };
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
      element("div", { className: "body" }, grid, ...(work.isGroup(id) && id !== SEARCH ? [element("aside")] : [])),
      button("showMore", ""),
    );
    section.dataset.group = id;
    return { section, grid, images: new Map(), nearest: -1 };
  }

  function newImage(picture) {
    const { src, path, answer, nearest } = data.pictures[picture];
    const title = `${path}\nJudged ${answer}\nNearest: ${pathOf(data.classes[nearest[0]])}`;
    const image = element("img", { loading: "lazy", decoding: "async", src, alt: path, title, role: "option" });
    image.dataset.picture = picture;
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
    view.images = new Map(some.map((picture) => [picture, view.images.get(picture) ?? newImage(picture)]));
    some.forEach((picture, place) => (view.images.get(picture).tabIndex = place ? -1 : 0));
    arrange(grid, [...view.images.values()]);
    Object.assign(more, { textContent: `Show more of the other ${pictures.length - some.length}`, hidden: some.length === pictures.length });
    if (id === SEARCH) {
      section.className = "search";
      $("h2", section).textContent = search.target() ? `More like ${naming.titleOf(search.target())}` : "More like these";
      $("[data-action=accept]", section).hidden = !search.target();
      return section;
    }
    $("h2", section).textContent = `${naming.titleOf(id)} (${pictures.length})`;
    if (!work.isGroup(id)) return section;
    drawNames(id, section, remarkOn(id));
    const nearest = nearestClass(pictures);
    if (view.nearest !== nearest) {
      const name = element("p", { className: "note" }, "Nearest known class: ", element("b", {}, pathOf(data.classes[nearest])));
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
    $("#selected").textContent = `${selected.size} selected`;
  }

  function render() {
    members = work.members();
    const groups = [...members.keys()].filter(work.isGroup), remarkOn = naming.remarks(groups);
    groups.forEach(naming.titleOf);
    const labelled = [...members].reduce((sum, [id, pictures]) => sum + (work.labelOf(id) ? pictures.length : 0), 0);
    const ids = [...members.keys()].filter((id, place) => place < groupsShown || !work.isGroup(id) || shown.has(id));
    if (search.results().length) {
      members.set(SEARCH, search.results());
      ids.splice(ids.indexOf(search.target()) + 1, 0, SEARCH);
    }
    for (const id of drawn.keys()) if (!ids.includes(id)) drawn.delete(id);
    const empty = element("p", {}, "There is nothing to review: the batch has no picture that could be judged.");
    arrange($("main"), ids.length ? ids.map((id) => draw(id, remarkOn)) : [empty]);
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
