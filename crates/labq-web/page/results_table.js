// The table of results, for one metric or for several.

/** `tables` has one table for each metric. The first gives the rows and their order. */
function tableCard(source, job, question, tables, slots, place) {
  const [table] = tables;
  const rowsByKey = tables.map(({ rows }) => new Map(rows.map((row) => [row.key, row])));
  const metrics = [question.metric, ...question.others].map((name, at) => ({
    name,
    // A live table may be a moment older than the first, and so lack a row.
    rowOf: ({ key }) => rowsByKey[at].get(key) ?? { n: 0, shown: [], note: "" },
  }));
  const parameter = (title, at) => ({
    title,
    key: `p:${title}`,
    kind: "value",
    value: (row) => row.values[at],
    cell: (row) => row.values[at] ?? "–",
  });
  const runsOf = (row) =>
    address({ view: "runs", job: job.name, of: row.configurations.join(",") });
  const runs = (row) =>
    source.isLive ? h("a", { href: runsOf(row), title: "Its runs" }, row.n) : row.n;
  const best = table.winner && table.rows[0];
  const note = (row) => {
    const text = noteOf(row, metrics);
    const hasDiverged = metrics.some(({ rowOf }) => rowOf(row).diverged);
    return [
      row === best && badge("done", "best"),
      text && h(`span.remark.${hasDiverged ? "bad" : "dim"}`, {}, text),
    ];
  };
  const columns = present([
    {
      title: "",
      kind: "tick",
      cell: (row) => tick(row, table, slots, source.hasCurve(question, row.key)),
    },
    table.columns.map(parameter),
    table.has_versions && {
      title: "version",
      key: "version",
      kind: "value",
      value: (row) => row.version,
      cell: (row) => row.version,
    },
    { title: "n", key: "n", kind: "figure", value: (row) => row.n, cell: runs },
    metrics.length > 1 ? metrics.map(meanWithSdColumn) : STATISTICS,
    { title: "", kind: "note", cell: note },
  ]);
  const named = [
    ...columns.filter(({ value }) => value),
    ...job.fixed.map(([title, value]) => ({ title, value: () => value })),
  ];
  const { rows, hints } = filtered(table.rows, place.filter, {
    names: named.map(({ title }) => title),
    valueOf: (row, name) => named.find(({ title }) => title === name).value(row),
    textOf: (row) =>
      [table.columns.map((name, at) => `${name}=${row.values[at]}`), noteOf(row, metrics)].join(
        " ",
      ),
  });
  const example = table.columns.length
    ? `, as in ${table.columns[0]}=${table.rows[0].values[0]}`
    : "";
  const tools = [
    search(`Filter${example}`, place.filter, (filter) => go({ filter, page: null })),
    h("button", { onclick: () => go({ rows: "" }) }, "Untick all"),
  ];
  const firstOrder = question.at ? "" : { min: "mean", max: "-mean" }[table.goal];
  const isPlain = !question.by && !table.pooled.length && !table.has_versions;
  return card(
    count(table.rows.length, isPlain ? "configuration" : "group"),
    tools,
    hints,
    sortedTable(columns, rows, place, {
      firstOrder,
      classOf: (row) => (row === best ? "best" : ""),
    }),
    job.metrics.length > 1 && h("div.tools", {}, columnControls(job, question)),
    footnotes(job, question, tables).map((text) => h("p.fixed", {}, text)),
  );
}

const newestFirst = (row) => -row.version;

const STATISTICS = [
  { title: "mean", key: "mean", value: (row) => row.mean, within: newestFirst },
  { title: "sd", key: "sd", value: (row) => row.sd },
  {
    title: "95% interval",
    kind: "figure.dim.interval",
    cell: ({ ci95, shown }) => (ci95 ? `[${shown[2]}, ${shown[3]}]` : "–"),
  },
].map((column, at) => ({ kind: "figure", cell: (row) => row.shown[at] ?? "–", ...column }));

function meanWithSdColumn({ name, rowOf }, at) {
  return {
    title: name,
    key: at ? `m:${name}` : "mean",
    kind: "figure",
    value: (row) => rowOf(row).mean,
    within: newestFirst,
    cell: (row) => present(rowOf(row).shown.slice(0, 2)).join(" ± ") || "–",
  };
}

/** A row's note for the first metric, and that of each metric for which it differs. */
function noteOf(row, metrics) {
  const differing = metrics.map(({ name, rowOf }) => {
    const { n, note } = rowOf(row);
    return (n !== row.n || note !== row.note) && present([`${name}: n=${n}`, note]).join(", ");
  });
  return present([row.note, differing]).join("; ");
}

function footnotes(job, { metric, others, at, best, cancelled, goalOf }, tables) {
  const [{ pooled }] = tables;
  const extreme = at && (goalOf(at) === "min" ? "lowest" : "highest");
  const aimless = best ? [metric, ...others].filter((name) => !goalOf(name)) : [];
  const fixed = job.fixed.map(([name, value]) => `${name}=${value}`).join(" ");
  return present([
    at &&
      `Each run counts with its value at the step where its ${at} was ${extreme}, ` +
        `if it reported both at that step. The rows are ranked by ${at}.`,
    others.length > 0 && `The figures are mean ± sd${best ? ", each at its own best" : ""}.`,
    aimless.length > 0 && `The last value stands in where no goal is set: ${aimless.join(", ")}`,
    pooled.length > 0 && `Pooled over ${pooled.join(" and ")}`,
    cancelled && job.states.cancelled > 0 && "Cancelled runs count, with what they had.",
    fixed && `In all of them: ${fixed}`,
  ]);
}

function tick({ key, values, version }, table, slots, hasCurve) {
  const slot = slots.indexOf(key);
  const free = [...slots, null].indexOf(null);
  const onchange = () => {
    const next = [...slots];
    next[slot < 0 ? free : slot] = slot < 0 ? key : null;
    go({ rows: next.join(",") });
  };
  const crowding = free >= MOST_CURVES && `At most ${MOST_CURVES} curves can be told apart`;
  const excuse = slot < 0 && (hasCurve ? crowding : "The report has no curve for this row");
  return h(`input.${slot < 0 ? "" : look(slot)}`, {
    type: "checkbox",
    checked: slot >= 0,
    onchange,
    disabled: Boolean(excuse),
    title: excuse,
    "aria-label": `Draw ${values.join(" ")}${table.has_versions ? `, version ${version}` : ""}`,
  });
}
