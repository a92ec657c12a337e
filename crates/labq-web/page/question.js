// What the results view shows: read from the address, and changed by the controls above it.

/** What has no meaning for another job or grouping. */
const AFRESH = { rows: null, sort: null, page: null, filter: null };

const goalKey = (job, metric) => `goal:${job.name}:${metric}`;
/** In the address, commas go between the names of metrics. */
const listed = (metric) => metric.replaceAll(",", "%2C");
const ownNames = (names) => names.map((name) => [name, name]);
const isUnderWay = (job) => ["running", "queued", "unknown"].some((state) => job.states[state]);

/** A report's job has an `opening`, which holds wherever the address says nothing. */
function questionFrom(source, job, place) {
  const { opening = { by: "", over: "", metrics: [] } } = job;
  const goalOf = (metric) => {
    const chosen = source.isLive && place[goalKey(job, metric)];
    if (["min", "max"].includes(chosen)) return chosen;
    return Object.hasOwn(job.goals, metric) ? job.goals[metric] : null;
  };
  const metric = [place.metric, ...opening.metrics, ...job.metrics].find((name) =>
    job.metrics.includes(name),
  );
  const others = (place.also?.split(",") ?? opening.metrics.map(listed))
    .flatMap((written) => job.metrics.filter((name) => listed(name) === written))
    .filter((name) => name !== metric);
  const by = ["", ...job.groupings].includes(place.by) ? place.by : opening.by;
  const isPooling = place.over === "" || source.poolings(job, place.over).includes(place.over);
  const choosers = job.choosers ?? job.metrics.filter(goalOf);
  const at = choosers.find((name) => name === (place.at ?? opening.at));
  return {
    job: job.name,
    metric,
    others,
    by,
    over: by ? "" : isPooling ? place.over : opening.over,
    at,
    best: !at && place.value === "best",
    live: source.isLive && place.live !== "no",
    cancelled: source.isLive ? place.cancelled === "yes" : job.counts_cancelled,
    choosers,
    goalOf,
  };
}

function jobChoice(jobs, chosen) {
  const dropped = { metric: null, also: null, at: null, by: null, over: null };
  const names = new Set([chosen, ...jobs.map(({ name }) => name)].sort(collator.compare));
  const choose = (job) => go({ ...AFRESH, ...dropped, job });
  return names.size > 1 && choice("Job", ownNames([...names]), chosen, choose);
}

function questionControls(source, job, question) {
  const { metric, by, over, at, best, choosers, goalOf } = question;
  const goal = goalOf(metric);
  // Only an empty choice in the address overrides a report's opening.
  const none = job.opening ? "" : null;
  const picks = present([
    { key: "last", text: "last value" },
    goal && { key: "best", text: "best value" },
    choosers
      .filter((name) => name !== metric || name === at)
      .map((name) => ({ key: `at:${name}`, text: `value at best ${name}` })),
  ]);
  const choosePick = (key) =>
    go({ value: key === "best" ? key : null, at: key.startsWith("at:") ? key.slice(3) : none });
  const poolings = source.poolings(job, over);
  return [
    choice("Metric", ownNames(job.metrics), metric, (name) => go({ metric: name })),
    choice(
      "Each run's",
      picks.map(({ key, text }) => [key, text]),
      at ? `at:${at}` : best && goal ? "best" : "last",
      choosePick,
    ),
    job.groupings.length > 0 &&
      choice("Group by", [["", "configuration"], ...ownNames(job.groupings)], by, (name) =>
        go({ ...AFRESH, by: name || none, over: none }),
      ),
    poolings.length > 0 &&
      choice("Pool over", [["", "nothing more"], ...ownNames(poolings)], over, (name) =>
        go({ ...AFRESH, over: name || none, by: none }),
      ),
    source.isLive && liveControls(job, question),
  ];
}

function liveControls(job, { metric, live, cancelled, goalOf }) {
  const goal = goalOf(metric);
  const chooseGoal = (chosen) => {
    // Another metric may have been chosen, whose results have yet to arrive.
    const latest = job.metrics.find((name) => name === currentPlace().metric) ?? metric;
    go({ [goalKey(job, latest)]: chosen });
  };
  return [
    choice(
      "Better is",
      [...(goal ? [] : [["", "not known"]]), ["max", "higher"], ["min", "lower"]],
      goal ?? "",
      chooseGoal,
    ),
    isUnderWay(job) &&
      toggle("Count unfinished runs", live, (on) => go({ live: on ? null : "no" })),
    job.states.cancelled > 0 &&
      toggle("Count cancelled runs", cancelled, (on) => go({ cancelled: on ? "yes" : null })),
  ];
}

/** The control that adds a metric to the table, and a button to take each out again. */
function columnControls(job, { metric, others }) {
  const set = (names) => go({ also: names.map(listed).join(",") || (job.opening ? "" : null) });
  const unused = job.metrics.filter((name) => name !== metric && !others.includes(name));
  const remover = (name) => {
    const onclick = () => set(others.filter((other) => other !== name));
    return h("button.chip", { onclick, "aria-label": `Remove ${name}` }, name);
  };
  const add = (name) => set([...others, name]);
  return [
    unused.length > 0 && choice("Add column", [["", "…"], ...ownNames(unused)], "", add),
    others.map(remover),
  ];
}
