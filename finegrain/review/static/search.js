// "More like these": the whole batch, in the order of its likeness to some pictures.
"use strict";

const search = (() => {
  const KEPT = 600, QUERIES = 24;
  const unpacked = (text) => Int8Array.from(atob(text), (letter) => letter.charCodeAt(0)), vectors = unpacked(data.vectors);
  const width = vectors.length / Math.max(1, data.pictures.length);
  let found = [], target = null, isOutside = false;
  const isOpen = (picture) => work.placeOf(picture) !== target && !work.isDecided(picture);

  /** A picture is as near as the nearest of the `queries`, since a class may have several views. */
  function rank(queries) {
    const likeness = new Float64Array(data.pictures.length).fill(-Infinity);
    for (let picture = 0; picture < likeness.length; picture++) {
      for (const query of queries) {
        let sum = 0;
        for (let n = 0; n < width; n++) sum += query[n] * vectors[picture * width + n];
        likeness[picture] = Math.max(likeness[picture], sum);
      }
    }
    found = [...likeness.keys()].filter(isOpen).sort((first, second) => likeness[second] - likeness[first]).slice(0, KEPT);
  }

  const rowOf = (all, row) => all.subarray(row * width, (row + 1) * width);
  const spread = (rows) => rows.filter((_, place) => place % Math.ceil(rows.length / QUERIES) === 0);
  if (data.like) {
    isOutside = true;
    rank(spread([...data.like.pictures.keys()]).map((row) => rowOf(unpacked(data.like.vectors), row)));
  }

  return {
    /** The group that the results may be added to, if the search began in one. */
    target: () => target,
    isOutside: () => isOutside,
    results: () => found.filter(isOpen),
    close() {
      [found, target, isOutside] = [[], null, false];
    },
    start(pictures) {
      const places = new Set(pictures.map(work.placeOf)), [place] = places;
      [target, isOutside] = [places.size === 1 && work.isGroup(place) ? place : null, false];
      rank(spread(pictures).map((picture) => rowOf(vectors, picture)));
    },
  };
})();
