// The page of `labq web`: it asks its server every second, for as long as it can be seen.

const POLL_MS = 1000;
const SLOW_SECONDS = 5;
const token = new URLSearchParams(location.search).get("token");

async function ask(path, query = {}, method = "GET") {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(`/api/${path}?${new URLSearchParams(query)}`, {
    method,
    headers,
  }).catch(() => {
    throw new Unheard(
      "`labq web` does not answer, so this is what it said last. " +
        "When you start it anew, open the address that it prints.",
    );
  });
  const { ok, status } = response;
  if (!ok)
    throw Object.assign(new (status === 401 ? Unheard : Error)(await response.text()), { status });
  return status === 204 ? null : response.json();
}

/** By topic, the last answer. It holds until the overview names another edition. */
const remembered = new Map();

function askOnce(path, query = {}, topic = path) {
  const key = JSON.stringify([server.overview.edition, query]);
  if (remembered.get(topic)?.key !== key) {
    const answer = ask(path, query);
    answer.catch(() => remembered.delete(topic));
    remembered.set(topic, { key, answer });
  }
  return remembered.get(topic).answer;
}

/** The part of a question that says which value stands for each run. */
function valueQuery({ job, metric, at, best, live, cancelled, goalOf }) {
  const goal = goalOf(metric);
  const chooser = at && { at, at_goal: goalOf(at) };
  return { job, metric, best, live, cancelled, ...(goal && { goal }), ...chooser };
}

const server = {
  isLive: true,
  overview: { title: "", edition: 0, jobs: [], notices: [] },
  silence: null,
  results(question) {
    const { metric, by, over } = question;
    return askOnce("results", { ...valueQuery(question), by, over }, `results of ${metric}`);
  },
  curves: ({ job, metric, by, over, cancelled }, keys) =>
    askOnce("curves", { job, metric, by, over, cancelled, rows: keys.join(",") }),
  effects: (question) => askOnce("effects", valueQuery(question)),
  /** Each parameter by itself, the `chosen` ones, and those with one more. */
  poolings({ poolings }, chosen) {
    const names = poolings.filter((name) => chosen?.split(",").includes(name));
    const withOneMore = (name) => poolings.filter((it) => it === name || names.includes(it));
    const lists = poolings.map(withOneMore).filter((list) => list.length < poolings.length);
    return [...new Set([...poolings, ...lists.map((list) => list.join(","))])];
  },
  hasCurve: () => true,
  status() {
    const waited = this.overview.busy_seconds;
    if (this.silence) return h("span.pulse.bad", {}, "offline");
    if (waited >= SLOW_SECONDS)
      return h("span.pulse.slow", {}, `waiting for news, ${span(waited)}`);
    return h("span.pulse", {}, "live");
  },
  notices() {
    return present([this.silence, this.overview.notices]);
  },
};

async function poll() {
  if (!document.hidden) {
    try {
      [server.overview, server.silence] = [await ask("overview"), null];
    } catch (error) {
      server.silence = error.message;
    }
    await redraw().catch(reportError);
  }
  setTimeout(poll, server.overview.edition || server.silence ? POLL_MS : POLL_MS / 10);
}

start(
  server,
  { results: resultsView, runs: runsView, run: runView, hosts: hostsView },
  { results: "Results", runs: "Runs", hosts: "Hosts" },
).then(poll);
