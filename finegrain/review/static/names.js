// What a group is called on the page, and what may be wrong with its names.
"use strict";

const naming = (() => {
  const numbers = new Map([...proposals.keys()].map((id, rank) => [id, rank + 1]));
  const byLeaf = (lineages) => Map.groupBy(lineages, (names) => loosely(names.at(-1)));
  const knownByLeaf = byLeaf(data.classes);

  function titleOf(id) {
    if (BINS.has(id)) return BINS.get(id);
    if (id.startsWith(GUESS)) {
      const guess = id.slice(GUESS.length);
      return data.classes[guess] ? pathOf(data.classes[guess]) : { [UNKNOWN]: "Judged unknown", [IRRELEVANT]: "Judged irrelevant" }[GUESSED_BINS[guess]];
    }
    if (!numbers.has(id)) numbers.set(id, numbers.size + 1);
    const leaf = work.namesOf(id).at(-1).trim();
    return `Group ${numbers.get(id)}${leaf ? `: ${leaf}` : ""}`;
  }

  /** Gives a function from a group's id to a remark on its names, and whether that is a warning. */
  function remarks(ids) {
    const givenByLeaf = byLeaf(ids.map(work.labelOf).filter((names) => names?.length));
    return (id) => {
      const names = work.namesOf(id).map((name) => name.trim()), leaf = loosely(names.at(-1));
      const isSame = (other) => other.every((name, depth) => name === names[depth]);
      const known = knownByLeaf.get(leaf) ?? [];
      if (known.some(isSame)) return { text: "This is a known class, which gains these pictures." };
      const other = [...known, ...(givenByLeaf.get(leaf) ?? [])].find((lineage) => !isSame(lineage));
      if (other) {
        const fix = "If this is that class, name it exactly so. Otherwise there will be two of that name.";
        return { text: `Warning: there is already a class ${pathOf(other)}. ${fix}`, isWarning: true };
      }
      if (work.labelOf(id)) return { text: data.classes.length ? "This is a new class. It holds look-alikes so far: find its other views with More like these, and under Label next." : "" };
      const missing = data.levels.filter((_, depth) => !names[depth]).join(", ");
      return work.isBegun(id) ? { text: `It gives no labels until it has a name for: ${missing}.`, isWarning: true } : { text: "" };
    };
  }

  return { titleOf, remarks };
})();
