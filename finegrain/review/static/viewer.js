// One picture large, beside its frame and the known classes that are nearest to it.
"use strict";

const viewer = (() => {
  const MOST_ZOOM = 16, STEP = 1.5, PAN = 80, SVG = "http://www.w3.org/2000/svg";
  const dialog = $("#viewer"), stage = $(".stage", dialog), image = $("img", stage);
  let pictures = [], position = 0, zoom = 1, onLeave = null;

  /** The middle of what is shown stays where it is. */
  function setZoom(wanted) {
    const next = Math.max(1, Math.min(MOST_ZOOM, wanted)), [x, y] = [stage.clientWidth / 2, stage.clientHeight / 2];
    const [left, top] = [((stage.scrollLeft + x) * next) / zoom - x, ((stage.scrollTop + y) * next) / zoom - y];
    zoom = next;
    image.style.width = image.style.height = `${100 * zoom}%`;
    stage.scrollTo(left, top);
  }

  function inFrame({ src, outline }) {
    const svg = document.createElementNS(SVG, "svg"), polygon = document.createElementNS(SVG, "polygon");
    svg.setAttribute("viewBox", "0 0 1 1");
    svg.setAttribute("preserveAspectRatio", "none");
    polygon.setAttribute("points", outline.join(" "));
    svg.append(polygon);
    return element("div", { className: "frame" }, element("img", { src, alt: "The box in its frame" }), svg);
  }

  function show(wanted) {
    position = Math.max(0, Math.min(pictures.length - 1, wanted));
    const { src, path, answer, nearest, frame } = data.pictures[pictures[position]];
    Object.assign(image, { src, alt: path });
    $(".title", dialog).textContent = `${path}: judged ${answer}`;
    const classes = nearest.flatMap((index, rank) => [
      element("p", {}, rank ? "Next: " : "Nearest known class: ", element("b", {}, pathOf(data.classes[index]))),
      ...examplesOf(index),
    ]);
    $("aside", dialog).replaceChildren(...(frame ? [inFrame(frame)] : []), ...classes);
    setZoom(1);
  }

  function close() {
    dialog.close();
    onLeave(pictures[position]);
  }

  $(".closer", dialog).onclick = () => setZoom(zoom * STEP);
  $(".farther", dialog).onclick = () => setZoom(zoom / STEP);
  $(".close", dialog).onclick = close;
  image.draggable = false;
  stage.onpointermove = ({ buttons, movementX, movementY }) => buttons && stage.scrollBy(-movementX, -movementY);
  stage.onwheel = (event) => {
    event.preventDefault();
    setZoom(zoom * STEP ** -Math.sign(event.deltaY));
  };
  dialog.onkeydown = (event) => {
    const arrow = (x, y) => () => (event.shiftKey || y ? stage.scrollBy(x * PAN, y * PAN) : show(position + x));
    const action = {
      "+": () => setZoom(zoom * STEP),
      "=": () => setZoom(zoom * STEP),
      "-": () => setZoom(zoom / STEP),
      ArrowLeft: arrow(-1, 0), ArrowRight: arrow(1, 0), ArrowUp: arrow(0, -1), ArrowDown: arrow(0, 1),
      Escape: close, v: close,
    }[event.key];
    event.stopPropagation();
    if (!action || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  };

  return {
    open(all, picture, whenLeft) {
      [pictures, onLeave] = [all, whenLeft];
      dialog.showModal();
      show(all.indexOf(picture));
    },
  };
})();
