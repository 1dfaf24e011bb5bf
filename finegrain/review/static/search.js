// "More like these": the whole batch, in the order of its likeness to some pictures.
"use strict";

const SEARCH = "search";

const search = (() => {
  const KEPT = 600;
  const vectors = Int8Array.from(atob(data.vectors), (letter) => letter.charCodeAt(0));
  const width = vectors.length / Math.max(1, data.pictures.length);
  let found = [], target = null;

  return {
    /** The group that the results may be added to, if the search began in one. */
    target: () => target,
    results: () => found.filter((picture) => work.placeOf(picture) !== target),
    close() {
      [found, target] = [[], null];
    },
    start(pictures) {
      const mean = new Float64Array(width), likeness = new Float64Array(data.pictures.length);
      for (const picture of pictures) for (let n = 0; n < width; n++) mean[n] += vectors[picture * width + n];
      for (let picture = 0; picture < likeness.length; picture++) {
        for (let n = 0; n < width; n++) likeness[picture] += mean[n] * vectors[picture * width + n];
      }
      const places = new Set(pictures.map(work.placeOf)), [place] = places;
      target = places.size === 1 && work.isGroup(place) ? place : null;
      const others = [...likeness.keys()].filter((picture) => work.placeOf(picture) !== target);
      found = others.sort((first, second) => likeness[second] - likeness[first]).slice(0, KEPT);
    },
  };
})();
