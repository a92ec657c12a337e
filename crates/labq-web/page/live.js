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
  if (!response.ok) throw new (response.status === 401 ? Unheard : Error)(await response.text());
  return response.status === 204 ? null : response.json();
}

/** By path, the last answer. It holds until the overview names another edition. */
const remembered = new Map();

function askOnce(path, query = {}) {
  const key = JSON.stringify([server.overview.edition, query]);
  if (remembered.get(path)?.key !== key) {
    const answer = ask(path, query);
    answer.catch(() => remembered.delete(path));
    remembered.set(path, { key, answer });
  }
  return remembered.get(path).answer;
}

const server = {
  isLive: true,
  overview: { title: "", edition: 0, jobs: [], notices: [] },
  silence: null,
  results: (question) => askOnce("results", question),
  curves: (question) => askOnce("curves", question),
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
