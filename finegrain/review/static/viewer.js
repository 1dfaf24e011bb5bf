// One picture at its full size, beside another of equal size. The two zoom and pan together.
"use strict";

const viewer = (() => {
  const MOST_ZOOM = 16, STEP = 1.5, PAN = 80, AROUND = 12, SVG = "http://www.w3.org/2000/svg";
  const dialog = $("#viewer"), own = $(".own", dialog), other = $(".other", dialog), stages = [own, other];
  let id = null, position = 0, zoom = 1, others = [], compared = 0;
  const pictures = () => sections.members().get(id) ?? [];

  function panTo(left, top) {
    for (const stage of stages) stage.scrollTo(left, top);
  }

  /** The middle of what is shown stays where it is. */
  function setZoom(wanted) {
    const next = Math.max(1, Math.min(MOST_ZOOM, wanted)), [x, y] = [own.clientWidth / 2, own.clientHeight / 2];
    const [left, top] = [((own.scrollLeft + x) * next) / zoom - x, ((own.scrollTop + y) * next) / zoom - y];
    zoom = next;
    for (const { style } of stages.map((stage) => $("img", stage))) style.width = style.height = `${100 * zoom}%`;
    panTo(left, top);
  }

  function inFrame({ src, outline }) {
    const svg = document.createElementNS(SVG, "svg"), polygon = document.createElementNS(SVG, "polygon");
    svg.setAttribute("viewBox", "0 0 1 1");
    svg.setAttribute("preserveAspectRatio", "none");
    polygon.setAttribute("points", outline.join(" "));
    svg.append(polygon);
    return element("div", { className: "frame", onclick: ({ currentTarget }) => currentTarget.classList.toggle("large") }, element("img", { src, alt: "The box in its frame" }), svg);
  }

  /** The user's own file, where a browser can show it. If it has moved, the page's copy stands in. */
  function load(image, { src, path, isWhole }) {
    image.onerror = () => Object.assign(image, { onerror: null, src });
    const address = /^[A-Za-z]:/.test(path) ? `file:///${path}` : path.split("/").map(encodeURIComponent).join("/");
    Object.assign(image, { src: isWhole ? address : src, alt: path, hidden: false });
  }

  function compare(wanted) {
    compared = others.length ? wanted % others.length : 0;
    const shown = others[compared];
    if (shown) load($("img", other), shown);
    else $("img", other).hidden = true;
    $(".compared", dialog).replaceChildren(...(shown ? [shown.role, element("b", {}, shown.name)] : ["There is nothing to compare it with."]));
    dialog.querySelectorAll(".examples > img").forEach((image, place) => image.setAttribute("aria-selected", place === compared));
  }

  function show(wanted) {
    if (!pictures().length) return close();
    position = Math.max(0, Math.min(pictures().length - 1, wanted));
    const picture = data.pictures[pictures()[position]], start = Math.max(0, position - AROUND);
    const around = pictures().slice(start, position + AROUND + 1);
    load($("img", own), picture);
    $(".title", dialog).textContent = picture.path;
    $(".judged", dialog).textContent = `${position + 1} of ${pictures().length}${picture.answer ? `, judged ${picture.answer}` : ""}`;
    $(".members", dialog).replaceChildren(...around.map((member, place) => {
      const { src, path } = data.pictures[member];
      return element("img", { src, alt: path, ariaSelected: String(start + place === position), onclick: () => show(start + place) });
    }));
    $(".members [aria-selected=true]", dialog)?.scrollIntoView({ block: "nearest", inline: "center" });
    others = picture.nearest.flatMap((index, rank) => (data.examples[index] ?? []).map((src) => (
      { src, path: "", role: rank ? "Next class: " : "Nearest known class: ", name: pathOf(data.classes[index]) }
    )));
    const mates = pictures().slice(0, 5).filter((member) => member !== pictures()[position]);
    others.push(...mates.map((member) => ({ ...data.pictures[member], role: "Of its group: ", name: data.pictures[member].path })));
    const choices = others.map(({ src, role, name }, place) => element("img", { src, title: role + name, alt: role + name, onclick: () => compare(place) }));
    $(".examples", dialog).replaceChildren(...(picture.frame ? [inFrame(picture.frame)] : []), ...choices);
    compare(0);
    setZoom(1);
  }

  function close() {
    dialog.close();
    sections.focus(id, pictures()[position]);
  }

  $(".closer", dialog).onclick = () => setZoom(zoom * STEP);
  $(".farther", dialog).onclick = () => setZoom(zoom / STEP);
  $(".close", dialog).onclick = close;
  for (const stage of stages) {
    $("img", stage).draggable = false;
    stage.onpointermove = ({ buttons, movementX, movementY }) => buttons && panTo(stage.scrollLeft - movementX, stage.scrollTop - movementY);
    stage.onwheel = (event) => {
      event.preventDefault();
      setZoom(zoom * STEP ** -Math.sign(event.deltaY));
    };
  }
  dialog.onkeydown = (event) => {
    const arrow = (x, y) => () => (event.shiftKey || y ? panTo(own.scrollLeft + x * PAN, own.scrollTop + y * PAN) : show(position + x));
    const act = (name) => () => event.repeat || actions[name]();
    const action = {
      "+": () => setZoom(zoom * STEP),
      "=": () => setZoom(zoom * STEP),
      "-": () => setZoom(zoom / STEP),
      ArrowLeft: arrow(-1, 0), ArrowRight: arrow(1, 0), ArrowUp: arrow(0, -1), ArrowDown: arrow(0, 1),
      Escape: close, v: close, e: () => compare(compared + 1),
      c: act("confirm"), k: act("known"), m: act("move"), q: act("unknown"), i: act("irrelevant"), d: act("drop"), u: act("undo"),
    }[event.key];
    event.stopPropagation();
    if (!action || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  };

  return {
    isOpen: () => dialog.open,
    picture: () => pictures()[position],
    refresh: () => show(position),
    open(group, picture) {
      id = group;
      $(".said", dialog).textContent = "";
      dialog.showModal();
      show(pictures().indexOf(picture));
    },
  };
})();
