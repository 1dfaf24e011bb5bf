// The table of labels: writing it for `finegrain add`, and reading one back.
"use strict";

const table = (() => {
  const FORMULA = /^[=+\-@\t\r]/, HEADER_ROWS = 20;
  const groupColumn = data.levels.some((level) => loosely(level) === "group") ? "object_group" : "group";

  /** Where this page lies now, which the pictures' paths start from. */
  function pageFolder() {
    if (location.protocol !== "file:") return "";
    const path = decodeURIComponent(location.pathname.replace(/\/[^/]*$/, "")).replace(/^\/([A-Za-z]:)/, "$1");
    return location.host ? `//${location.host}${path}` : path;
  }

  function cell(value) {
    const text = typeof value === "string" && FORMULA.test(value) ? `'${value}` : String(value);
    return `"${text.replaceAll('"', '""')}"`;
  }

  /** What a person has made of a picture, beside what the detector said. */
  function reviewOf(picture, names) {
    const { guess } = data.pictures[picture], id = work.placeOf(picture);
    if (names && guess === undefined) return "named";
    if (names) return (names.length ? pathOf(names) === pathOf(data.classes[guess] ?? []) : GUESSED_BINS[guess] === IRRELEVANT) ? "confirmed" : "corrected";
    if (work.isDecided(picture)) return id;
    return work.isGroup(id) && work.isPlaced(picture) ? "grouped" : guess === undefined ? "unlabelled" : "predicted";
  }

  /** Every picture has a row. The levels are filled only where a person has seen and labelled it. */
  function write() {
    const folders = { page_folder: pageFolder(), ...(pageFolder() === data.folder ? {} : { first_folder: data.folder }) };
    const about = ["picture", "review", "chosen_by", "predicted", "page_group"], draw = views.randomDraw();
    const rows = [["path", ...data.levels, "irrelevant", groupColumn, ...data.boxColumns, ...about, ...Object.keys(folders)]];
    let count = 0;
    for (const [id, pictures] of work.members()) {
      for (const picture of pictures) {
        const { path, group, box, key, answer } = data.pictures[picture], names = work.choiceOf(picture) ? work.labelOf(id) : null;
        const labels = [...data.levels.map((_, depth) => names?.[depth] ?? ""), names?.length === 0 ? "yes" : ""];
        const review = reviewOf(picture, names), choice = draw.has(picture) ? "random" : work.isDecided(picture) ? work.choiceOf(picture) : "";
        const place = data.boxColumns.map((_, position) => box[position] ?? "");
        rows.push([path, ...labels, group, ...place, key, review, choice, answer, review === "grouped" ? id : "", ...Object.values(folders)]);
        count += Boolean(names);
      }
    }
    return { count, drawn: draw.size, text: `\ufeff${rows.map((row) => row.map(cell).join(",")).join("\n")}\n` };
  }

  function parse(text, separator) {
    const pattern = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n|\\r|\\n|$)`, "g");
    const rows = [[]];
    for (const [, quoted, plain, end] of text.matchAll(pattern)) {
      const value = (quoted?.replaceAll('""', '"') ?? plain).trim();
      rows.at(-1).push(value.startsWith("'") && FORMULA.test(value.slice(1)) ? value.slice(1) : value);
      if (end !== separator) rows.push([]);
    }
    return rows.filter((row) => row.some(Boolean));
  }

  const headerOf = (rows) => rows.slice(0, HEADER_ROWS).findIndex((row) => row.some((name) => loosely(name) === "path"));
  const partsOf = (path) => path.replaceAll("\\", "/").split("/").filter((part) => !["", ".", ".."].includes(part));

  /** Finds a row's picture by its key. A table without keys is matched by the ends of the paths, and the box. */
  function finder() {
    const byKey = Map.groupBy(data.pictures.keys(), (picture) => data.pictures[picture].key);
    const byName = Map.groupBy(data.pictures.keys(), (picture) => partsOf(data.pictures[picture].path).at(-1));
    return (row) => {
      if (row.picture) return byKey.get(row.picture) ?? [];
      const parts = partsOf(row.path);
      const fitting = (byName.get(parts.at(-1)) ?? []).filter((picture) => {
        const { path, box } = data.pictures[picture], ours = partsOf(path), length = Math.min(ours.length, parts.length);
        const hasBox = data.boxColumns.slice(0, 4).every((name, place) => Number(row[name]) === box[place]);
        return hasBox && ours.slice(-length).join("/") === parts.slice(-length).join("/");
      });
      return fitting.length === 1 ? fitting : [];
    };
  }

  /** Returns what has happened, in words. */
  function read(text) {
    const separator = [",", ";", "\t"].find((mark) => headerOf(parse(text.slice(0, 20000), mark)) >= 0);
    if (!separator) return "That file has no column 'path', so nothing is loaded. Choose a labels table in CSV.";
    const rows = parse(text, separator), header = rows[headerOf(rows)].map(loosely);
    const absent = data.levels.filter((level) => !header.includes(loosely(level)));
    if (absent.length) return `That table has no column '${absent.join("', '")}', so nothing is loaded.`;
    const find = finder(), parts = new Map();
    let loaded = 0, passed = 0;
    for (const cells of rows.slice(headerOf(rows) + 1)) {
      const row = Object.fromEntries(header.map((name, place) => [name, cells[place] ?? ""]));
      const names = data.levels.map((level) => row[loosely(level)]), choice = row.chosen_by === "random" ? "hand" : row.chosen_by || "hand";
      const bin = /^(yes|y|true|1|x)$/i.test(row.irrelevant ?? "") ? IRRELEVANT : names.some(Boolean) ? undefined : [UNKNOWN, DROPPED].find((id) => id === row.review);
      const isUnseen = !bin && !names.some(Boolean), key = JSON.stringify([names, bin, choice, row.page_group]);
      if (isUnseen && row.review && !row.page_group) continue;
      const pictures = isUnseen && !row.page_group ? [] : find(row);
      if (pictures.length && !parts.has(key)) parts.set(key, { names, bin, choice, isUnseen, pictures: [] });
      parts.get(key)?.pictures.push(...pictures);
      if (pictures.length) loaded++;
      else passed++;
    }
    work.label([...parts.values()]);
    const others = passed ? ` ${counted(passed, "row")} had no label, or no single picture on this page.` : "";
    return `Loaded your work on ${counted(loaded, "picture")}.${others}`;
  }

  return { write, read };
})();
