// A table that sorts by any column, and draws one page of its rows.

const PAGE_ROWS = 50;

/**
 * A column has a `title` and a `cell`; with `key` and `value` it sorts. With `within`, it sorts only
 * among the rows for which that gives the same number. With `isObvious`, its cells need no title
 * in a folded table.
 */
function sortedTable(columns, rows, place, { firstOrder = "", classOf = () => "" } = {}) {
  const order = place.sort ?? firstOrder;
  const isDownward = order.startsWith("-");
  const sorter = columns.find(({ key }) => key === order.replace(/^-/, ""));
  if (place.sort && sorter) {
    const sign = isDownward ? -1 : 1;
    const before = ([a], [b]) => (a == null) - (b == null) || sign * compare(a, b);
    rows = rows
      .map((row) => [sorter.value(row), row])
      .sort(before)
      .map(([, row]) => row);
    if (sorter.within) rows.sort((a, b) => sorter.within(a) - sorter.within(b));
  }
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(0, Math.min(Number(place.page) || 0, pages - 1));
  const shown = rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);

  const head = (column) => {
    const isSorter = column === sorter;
    const sort = isSorter && !isDownward ? `-${column.key}` : column.key;
    const direction = isSorter && (isDownward ? "descending" : "ascending");
    const button =
      column.key && h("button", { onclick: () => go({ sort, page: null }) }, column.title);
    return h(
      `th.${column.kind ?? ""}`,
      { scope: "col", "aria-sort": direction },
      button || column.title,
    );
  };
  const line = (row) =>
    h(
      `tr.${classOf(row)}`,
      {},
      columns.map(({ title, kind, cell, isObvious }) =>
        h(`td.${kind ?? ""}`, { "data-title": (!isObvious && title) || null }, cell(row)),
      ),
    );
  const turn = (text, to) =>
    h("button", { disabled: to < 0 || to >= pages, onclick: () => go({ page: to }) }, text);
  const first = page * PAGE_ROWS;
  const range = `${thousands(first + 1)}–${thousands(first + shown.length)} of ${thousands(rows.length)}`;
  const table = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, columns.map(head))),
    h("tbody", {}, shown.map(line)),
  );
  return [
    h("div.scroller", { fit: fitTable }, table),
    !rows.length && nothing("Nothing matches."),
    pages > 1 &&
      h("footer", {}, h("span", {}, range), turn("Previous", page - 1), turn("Next", page + 1)),
  ];
}

/** Gives a table more room until all its columns are in sight. At last, it folds each row. */
function fitTable(box) {
  const pair = box.closest(".pair");
  const layouts = [
    [pair, "lopsided"],
    [pair, "stacked"],
    [box, "folded"],
  ];
  // A filter that hides the widest rows must not move the field in which it is being typed.
  const least = document.activeElement.type === "search" ? box.layoutsUsed : 0;
  box.layoutsUsed = 0;
  for (const [element, layout] of layouts) {
    if (box.scrollWidth <= box.clientWidth && box.layoutsUsed >= (least ?? 0)) break;
    element?.classList.add(layout);
    box.layoutsUsed++;
  }
}

/** `share` is from 0 to 1. */
function meter(share) {
  const width = `${(100 * Math.max(0, Math.min(share || 0, 1))).toFixed(1)}%`;
  return svg("svg.meter", { "aria-hidden": true }, svg("rect", { width, height: "100%" }));
}
