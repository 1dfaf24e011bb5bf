// Which pictures the page shows: the groups, or verdicts to check, set out by the class that the detector has guessed.
"use strict";

const views = (() => {
  const HAND = 50, everything = [...data.pictures.keys()];
  const sortedBy = (name) => everything.filter((picture) => data.pictures[picture][name] !== undefined)
    .sort((first, second) => data.pictures[first][name] - data.pictures[second][name]);
  const bySureness = sortedBy("sure"), suggested = sortedBy("suggested");
  const draws = Map.groupBy(sortedBy("draw"), (picture) => data.pictures[picture].sample);
  const NOTES = {
    check: "The least sure come first. Correct the wrong ones with K, then press C to confirm all that are on the screen.",
    suggested: "Labels for these would help the detector most. Correct the wrong ones with K, then press C.",
  };
  let name = "groups", sample = null;

  /** How many of a sample's random order are checked, in whole hands. Half a hand may be only its easy half. */
  function checkedIn(own) {
    const order = draws.get(own) ?? [], open = order.findIndex((picture) => !work.isDecided(picture));
    return open < 0 ? order.length : open - (open % HAND);
  }

  function pending() {
    if (name === "random") return (draws.get(sample ?? 0) ?? []).slice(0, checkedIn(sample ?? 0) + HAND);
    const order = name === "check" ? bySureness : suggested;
    return sample === null ? order : order.filter((picture) => data.pictures[picture].sample === sample);
  }

  return {
    name: () => name,
    sample: () => (name === "random" ? (sample ?? 0) : sample),
    show(wanted, ofSample = sample) {
      [name, sample] = [data.classes.length ? wanted : "groups", ofSample];
    },
    /** How a picture that is labelled in this view was chosen. */
    choice: () => ({ groups: "likeness", check: "doubt", suggested: "doubt", random: "hand" })[name],
    members() {
      if (name === "groups") return work.members();
      const open = pending().filter((picture) => !work.isDecided(picture));
      const byGuess = [...Map.groupBy(open, (picture) => data.pictures[picture].guess)];
      const rank = (guess) => (guess < 0 ? data.classes.length - guess : guess);
      return new Map(byGuess.sort(([first], [second]) => rank(first) - rank(second)).map(([guess, own]) => [GUESS + guess, own]));
    },
    note() {
      if (name !== "random") return NOTES[name] ?? "";
      const done = counted(checkedIn(sample ?? 0), "picture");
      return `A random draw for count --checked, dealt ${HAND} at a time. Check every one: a hand counts only when it is whole. ` +
        `So far ${done} of this sample ${checkedIn(sample ?? 0) === 1 ? "counts" : "count"}.`;
    },
    /** The pictures of all the whole hands. */
    randomDraw: () => new Set([...draws].flatMap(([own, order]) => order.slice(0, checkedIn(own)))),
  };
})();
