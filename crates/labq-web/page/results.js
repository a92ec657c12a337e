// The results of one job: its winner, its table, the curves that are ticked there, and its effects.

const FIRST_CURVES = 6;
const MOST_CURVES = 2 * COLOURS;

const DIRECTIONS = { min: "lower is better", max: "higher is better" };

async function resultsView(source, { jobs }, place) {
  const measured = jobs.filter((job) => job.metrics.length);
  const name = place.job ?? (measured.find(({ states }) => states.running) ?? measured[0])?.name;
  const job = measured.find((it) => it.name === name);
  if (!measured.length) {
    const help =
      "No run has metrics yet. labq finds the files of TensorBoard, Lightning, Keras and Hugging " +
      "Face by itself. Name other JSON or CSV files in the job's `metric_files`, or give the job " +
      "`metrics` patterns for its log.";
    return card("Results", null, nothing(help));
  }
  if (!job) {
    const controls = h("div.controls", {}, jobChoice(measured, name));
    return [controls, card("Results", null, nothing(`No run of ${name} has metrics.`))];
  }
  const question = questionFrom(source, job, place);
  const { metric, others, at } = question;
  // Other jobs and metrics may appear later, and must not take over this view or its ticks.
  pin(place, { job: name, metric });
  const [effects, ...tables] = await Promise.all([
    source.effects(question),
    ...[metric, ...others].map((own) => source.results({ ...question, metric: own })),
  ]);
  const [table] = tables;

  // A row keeps its slot, and so its colour, when another is unticked.
  const leaders = table.rows
    .filter((row) => row.n || row.diverged)
    .slice(0, FIRST_CURVES)
    .map((row) => row.key)
    .sort(collator.compare);
  const slots = place.rows?.split(",").map((key) => key || null) ?? leaders;
  const traces = await source.curves(question, slots);
  const lines = slots.flatMap((key, slot) => (traces[key] ? { ...traces[key], slot } : []));
  const pick = question.best && table.goal ? "best" : "last";
  return [
    h("div.controls", {}, jobChoice(measured, name), questionControls(source, job, question)),
    table.winner &&
      h(
        "p.winner",
        {},
        others.length > 0 && !at && `Ranked by ${metric}. `,
        table.winner,
        question.live && isUnderWay(job) && h("span.dim", {}, " Runs are still under way."),
      ),
    table.no_winner && h("p.notice", {}, prose(table.no_winner)),
    h(
      "div.pair",
      {},
      curvesCard(metric, table.goal, lines, place),
      tableCard(source, job, question, tables, slots, place),
    ),
    searchCard(effects.search),
    effectsCard(effects, at ? `their ${metric} at the best ${at}` : `their ${pick} ${metric}`),
  ];
}

function curvesCard(metric, goal, lines, place) {
  const [hasBands, isLog] = [place.bands !== "no", place.axis === "log"];
  const tools = [
    toggle("Bands", hasBands, (on) => go({ bands: on ? null : "no" })),
    toggle("Log axis", isLog, (on) => go({ axis: on ? "log" : null })),
  ];
  const hasPoint = (test) => lines.some(({ points }) => points.some(test));
  const remarks = present([
    hasBands && hasPoint(([, runs]) => runs > 2) && "A band is the 95% interval of the mean.",
    hasBands &&
      hasPoint(([, runs]) => runs === 2) &&
      "Where a curve has only two runs, its band spans their two values.",
    !isLog &&
      hasPoint(blowUpTest(lines, goal)) &&
      "A curve leaves the chart where it blows up. The log axis shows more.",
  ]);
  const body = [
    chart(metric, lines, { hasBands, isLog, goal }),
    legend(lines),
    remarks.length > 0 && h("p.small", {}, remarks.join(" ")),
  ];
  return card(
    `${metric}: ${DIRECTIONS[goal] ?? "no goal is set"}`,
    tools,
    lines.length ? body : nothing("Tick rows of the table to compare their curves."),
  );
}
