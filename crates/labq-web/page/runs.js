// The queue: every run, with those that need attention first.

const URGENCY = ["running", "failed", "lost", "unknown", "queued", "blocked", "cancelled", "done", "stopped"];

/** The attempts that this page has asked to cancel. Their hosts may not have heard of it yet. */
const askedToStop = new Set();
const attemptOf = (run) => `${run.id} ${run.attempt_key}`;
const isCancellable = (run) => ["queued", "running"].includes(run.state);
const isStopping = (run) =>
  isCancellable(run) && (run.is_stopping || askedToStop.has(attemptOf(run)));

/** A run's state, and the marks that go with it. */
const marksOf = (run) =>
  present([
    isStopping(run) ? "stopping" : run.state,
    run.stale && "stale",
    run.divergence && "diverged",
  ]);
const badgesOf = (run) => marksOf(run).map((mark) => badge(mark));
const staleness = ({ state, stale }) =>
  stale && `${state === "done" ? "made" : "submitted"} with ${stale}`;

function staleNotice(opening, changes) {
  const advice =
    "To redo finished runs, add `--rerun stale` to the `labq run` that made them. " +
    "If the change does not matter, `labq accept` keeps them.";
  return h("p.notice", {}, [opening, ...changes, ""].join(" "), prose(advice));
}

function filterRuns(runs, jobs, query) {
  const fixed = new Map(jobs.map((job) => [job.name, job.fixed]));
  const pairsOf = ({ id, varying, state, host, attempts }) => {
    const [job] = id.split(".");
    return [
      ...varying,
      ...(fixed.get(job) ?? []),
      ...Object.entries({ job, state, host, attempts }),
    ];
  };
  return filtered(runs, query, {
    names: query ? [...new Set(runs.flatMap(pairsOf).map(([name]) => name))] : [],
    valueOf: (run, name) => pairsOf(run).find(([known]) => known === name)?.[1],
    textOf: (run) =>
      [run.id, run.state, ...marksOf(run), run.label, run.host, runNote(run)].join(" "),
  });
}

const runNote = (run) => present([staleness(run), run.divergence, run.note]).join("; ");

async function runsView(_source, { jobs, changes }, place) {
  const all = await askOnce("runs");
  if (!all.length)
    return card("Runs", null, nothing("There are none yet; `labq run` starts some."));
  const configurations = place.of && new Set(place.of.split(","));
  const isChosen = (run) => {
    const [job, configuration] = run.id.split(".");
    return (
      (place.job ?? job) === job &&
      (!place.state || [run.state, ...marksOf(run)].includes(place.state)) &&
      (!configurations || configurations.has(configuration))
    );
  };
  const { rows: chosen, hints } = filterRuns(all.filter(isChosen), jobs, place.filter);
  const runs = URGENCY.flatMap((state) => chosen.filter((run) => run.state === state));

  const column = (title, key, kind, cell = (run) => run[key]) => ({
    title,
    key,
    kind,
    cell,
    value: (run) => run[key],
    isObvious: true,
  });
  const columns = [
    column("Run", "id", "", ({ id }) => h("a", { href: address({ view: "run", id }) }, id)),
    column("State", "state", "marks", badgesOf),
    column("Time", "seconds", "figure", ({ seconds }) => seconds != null && span(seconds)),
    column("Parameters", "label", "label"),
    column("Host", "host", "dim"),
    { ...column("Note", "note", "prose", (run) => prose(runNote(run))), value: runNote },
  ];
  const among = (label, key, names) =>
    choice(label, [["", "all"], ...names.map((name) => [name, name])], place[key], (name) =>
      go({ [key]: name || null, page: null, ...(key === "job" && { of: null }) }),
    );
  const tools = [
    configurations && h("button", { onclick: () => go({ of: null }) }, "All configurations"),
    jobs.length > 1 &&
      among(
        "Job",
        "job",
        jobs.map(({ name }) => name),
      ),
    among("State", "state", [...URGENCY, "stale", "diverged"]),
    search("Filter", place.filter, (filter) => go({ filter, page: null })),
  ];
  const stale = all.filter((run) => run.stale).length;
  return [
    card(count(runs.length, "run"), tools, hints, sortedTable(columns, runs, place)),
    stale > 0 && staleNotice(`${count(stale, "run")} ${stale > 1 ? "are" : "is"} stale.`, changes),
  ];
}
