// The queue: every run, with those that need attention first.

const URGENCY = ["running", "failed", "lost", "unknown", "queued", "blocked", "cancelled", "done"];

async function runsView(_source, { jobs }, place) {
  const all = await askOnce("runs");
  if (!all.length)
    return card("Runs", null, nothing("There are none yet; `labq run` starts some."));
  const configurations = place.of && new Set(place.of.split(","));
  const isChosen = ({ id, state }) => {
    const [job, configuration] = id.split(".");
    return (
      (place.job ?? job) === job &&
      (place.state ?? state) === state &&
      (!configurations || configurations.has(configuration))
    );
  };
  const valueOf = ({ label }, name) =>
    label
      .split(" ")
      .find((pair) => pair.startsWith(`${name}=`))
      ?.slice(name.length + 1);
  const textOf = (run) => [run.id, run.state, run.label, run.host, run.note].join(" ");
  const chosen = all.filter(isChosen).filter(filterFrom(place.filter ?? "", valueOf, textOf));
  const runs = URGENCY.flatMap((state) => chosen.filter((run) => run.state === state));

  const column = (title, key, kind, cell = (run) => run[key]) => ({
    title,
    key,
    kind,
    cell,
    value: (run) => run[key],
  });
  const columns = [
    column("Run", "id", "", ({ id }) => h("a", { href: address({ view: "run", id }) }, id)),
    column("State", "state", "", ({ state }) => badge(state)),
    column("Time", "seconds", "figure", ({ seconds }) => seconds != null && span(seconds)),
    column("Parameters", "label", "value"),
    column("Host", "host", "dim"),
    column("Note", "note", "prose", ({ note }) => prose(note)),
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
    among("State", "state", URGENCY),
    search("Filter", place.filter, (filter) => go({ filter, page: null })),
  ];
  return card(count(runs.length, "run"), tools, sortedTable(columns, runs, place));
}
