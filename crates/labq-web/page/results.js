// The results of one job: its winner, its table and the curves that are ticked there.

const FIRST_CURVES = 6;
const MOST_CURVES = 2 * COLOURS;
/** What has no meaning for another job or grouping. */
const AFRESH = { rows: null, sort: null, page: null, filter: null };

const DIRECTIONS = { min: "lower is better", max: "higher is better" };

/** The page opens on a job that is running, and stays with it when it ends. */
let shownJob;

async function resultsView(source, { jobs }, place) {
  const measured = jobs.filter((job) => job.metrics.length);
  const named = (wanted) => measured.find(({ name }) => name === wanted);
  const job =
    named(place.job) ??
    named(shownJob) ??
    measured.find(({ states }) => states.running) ??
    measured[0];
  shownJob = job?.name;
  if (!job) {
    const help =
      'No run has metrics yet. To get some, have the program append lines like `{"step": 1, ' +
      '"loss": 0.3}` to `$LABQ_METRICS`, or give its job `metrics` patterns.';
    return card("Results", null, nothing(help));
  }
  const by = ["", ...job.groupings].includes(place.by) ? place.by : (job.by ?? "");
  const metric = job.metrics.includes(place.metric) ? place.metric : job.metrics[0];
  const question = { job: job.name, metric, by };
  const isLive = source.isLive && place.live !== "no";
  const options = {
    best: place.value === "best",
    live: isLive,
    ...(place.goal && { goal: place.goal }),
  };
  const table = await source.results({ ...question, ...options });

  // A row keeps its slot, and so its colour, when another is unticked.
  const leaders = table.rows
    .filter((row) => row.n || row.diverged)
    .slice(0, FIRST_CURVES)
    .map((row) => row.key)
    .sort(collator.compare);
  const slots = place.rows?.split(",").map((key) => key || null) ?? leaders;
  const traces = await source.curves({ ...question, rows: slots.join(",") });
  const lines = slots.flatMap((key, slot) => (traces[key] ? { ...traces[key], slot } : []));
  const isUnderWay = ["running", "queued", "unknown"].some((state) => job.states[state]);
  return [
    h(
      "div.controls",
      {},
      resultChoices(measured, job, question, table, place),
      source.isLive &&
        choice(
          "Better is",
          [...(table.goal ? [] : [["", "not known"]]), ["max", "higher"], ["min", "lower"]],
          table.goal ?? "",
          (goal) => go({ goal }),
        ),
      source.isLive &&
        isUnderWay &&
        toggle("Count unfinished runs", isLive, (on) => go({ live: on ? null : "no" })),
    ),
    table.winner &&
      h(
        "p.winner",
        {},
        table.winner,
        isLive && isUnderWay && h("span.dim", {}, " Runs are still under way."),
      ),
    table.no_winner && h("p.notice", {}, prose(table.no_winner)),
    h(
      "div.pair",
      {},
      curvesCard(metric, table.goal, lines, place),
      tableCard(source, job, question, table, slots, place),
    ),
  ];
}

function resultChoices(jobs, job, { metric, by }, { goal }, place) {
  const plain = (names) => names.map((name) => [name, name]);
  const chooseJob = (name) => go({ ...AFRESH, job: name, by: null, goal: null });
  return [
    jobs.length > 1 && choice("Job", plain(jobs.map(({ name }) => name)), job.name, chooseJob),
    choice("Metric", plain(job.metrics), metric, (name) => go({ metric: name, goal: null })),
    choice(
      "Each run's",
      [["last", "last value"], ...(goal ? [["best", "best value"]] : [])],
      place.value,
      (value) => go({ value }),
    ),
    job.groupings.length > 0 &&
      choice("Group by", [["", "configuration"], ...plain(job.groupings)], by, (name) =>
        go({ ...AFRESH, by: name }),
      ),
  ];
}

function curvesCard(metric, goal, lines, place) {
  const [hasBands, isLog] = [place.bands !== "no", place.axis === "log"];
  const tools = [
    toggle("95% bands", hasBands, (on) => go({ bands: on ? null : "no" })),
    toggle("Log axis", isLog, (on) => go({ axis: on ? "log" : null })),
  ];
  const body = [chart(metric, lines, { hasBands, isLog }), legend(lines)];
  return card(
    `${metric}: ${DIRECTIONS[goal] ?? "no goal is set"}`,
    tools,
    lines.length ? body : nothing("Tick rows of the table to compare their curves."),
  );
}

function tableCard(source, job, question, table, slots, place) {
  const parameter = (title, at) => ({
    title,
    key: `p:${title}`,
    kind: "value",
    value: (row) => row.values[at],
    cell: (row) => row.values[at] ?? "–",
  });
  const statistic = (key, at) => ({
    title: key,
    key,
    kind: "figure",
    value: (row) => row[key],
    cell: (row) => row.shown[at] ?? "–",
  });
  const runsOf = (row) =>
    address({ view: "runs", job: job.name, of: row.configurations.join(",") });
  const runs = (row) =>
    source.isLive ? h("a", { href: runsOf(row), title: "Its runs" }, row.n) : row.n;
  const interval = ({ ci95, shown }) => (ci95 ? `[${shown[2]}, ${shown[3]}]` : "–");
  const best = table.winner && table.rows[0];
  const note = (row) => [
    row === best && badge("done", "best"),
    h(`span.${row.diverged ? "bad" : "dim"}`, {}, row.note),
  ];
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
    { ...statistic("mean", 0), within: (row) => -row.version },
    statistic("sd", 1),
    { title: "95% interval", kind: "figure.dim.interval", cell: interval },
    { title: "", kind: "note", cell: note },
  ]);
  const valueOf = (row, name) => columns.find(({ title }) => title === name)?.value?.(row);
  const textOf = (row) =>
    [table.columns.map((name, at) => `${name}=${row.values[at]}`), row.note].join(" ");
  const rows = table.rows.filter(filterFrom(place.filter ?? "", valueOf, textOf));
  const example = table.columns.length
    ? `, as in ${table.columns[0]}=${table.rows[0].values[0]}`
    : "";
  const tools = [
    search(`Filter${example}`, place.filter, (filter) => go({ filter, page: null })),
    h("button", { onclick: () => go({ rows: "" }) }, "Untick all"),
  ];
  const firstOrder = { min: "mean", max: "-mean" }[table.goal];
  const isPlain = !question.by && !table.pooled.length && !table.has_versions;
  const fixed = job.fixed.map(([name, value]) => `${name}=${value}`).join(" ");
  return card(
    count(table.rows.length, isPlain ? "configuration" : "group"),
    tools,
    sortedTable(columns, rows, place, {
      firstOrder,
      classOf: (row) => (row === best ? "best" : ""),
    }),
    table.pooled.length > 0 && h("p.fixed", {}, `Pooled over ${table.pooled.join(" and ")}`),
    fixed && h("p.fixed", {}, `In all of them: ${fixed}`),
  );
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
