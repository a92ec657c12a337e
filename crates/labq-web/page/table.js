// A table that sorts by any column, and draws one page of its rows.

const PAGE_ROWS = 50;

/**
 * A column has a `title` and a `cell`; with `key` and `value` it sorts. With `within`, it sorts only
 * among the rows for which that gives the same number.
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
      columns.map(({ kind, cell }) => h(`td.${kind ?? ""}`, {}, cell(row))),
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
    h("div.scroller", {}, table),
    !rows.length && nothing("Nothing matches."),
    pages > 1 &&
      h("footer", {}, h("span", {}, range), turn("Previous", page - 1), turn("Next", page + 1)),
  ];
}

/** `share` is from 0 to 1. */
function meter(share) {
  const width = `${(100 * Math.max(0, Math.min(share || 0, 1))).toFixed(1)}%`;
  return svg("svg.meter", { "aria-hidden": true }, svg("rect", { width, height: "100%" }));
}
