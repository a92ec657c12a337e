// The page of one run.

const TIME_SCALE = { words: span, units: [1, 60, 3600, 86400] };
const SIZE_SCALE = { words: bytes, units: [1, 2 ** 10, 2 ** 20, 2 ** 30, 2 ** 40] };
const PERCENT_SCALE = { words: (value) => `${figure(value)}%`, units: [1] };

/** For each way in which an attempt can end: the state whose colour it takes, and its words. */
const ENDINGS = {
  success: ["done", "done"],
  error: ["failed", "failed"],
  timeout: ["failed", "timed out"],
  no_space: ["failed", "out of space"],
  stalled: ["failed", "stalled"],
  lost: ["lost", "lost"],
  cancelled: ["cancelled", "cancelled"],
  interrupted: ["unknown", "interrupted"],
  paused: ["queued", "paused"],
};

let openLog;

async function runView(_source, { changes }, { id, attempt }) {
  if (openLog?.id !== id || openLog.attempt !== attempt) openLog = new Log(id, attempt);
  const log = openLog;
  const [{ run, params, curves, insight, listing }] = await Promise.all([
    ask(log.path),
    log.readNew(),
  ]);
  const particulars = present([
    run.host,
    run.seconds != null && span(run.seconds),
    run.attempts > 1 && `attempt ${run.attempts}`,
  ]);
  const button = { disabled: isStopping(run), onclick: () => cancel(run, log.path) };
  const plot = (trace) =>
    miniature(trace.label, trace.diverged_at.length > 0 && h("b.bad", {}, "diverged"), trace);
  return [
    h(
      "div.headline",
      {},
      h("h2", {}, run.id),
      badgesOf(run),
      h("span.dim", {}, particulars.join(" · ")),
      isCancellable(run) && h("button.danger", button, "Cancel run"),
    ),
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        run.stale && staleNotice(`This run was ${staleness(run)}.`, changes),
        verdictCard(run, insight),
        attemptsCard(run, insight?.attempts ?? [], attempt),
        attempt && !insight ? card("Log", null, nothing("Looking for it…")) : log.card(),
        curves.length > 0 && card("Metrics", null, h("div.miniatures", {}, curves.map(plot))),
        usageCard(insight?.usage),
      ),
      h(
        "div.stack",
        {},
        card(
          "Parameters",
          null,
          params.length ? facts(params) : nothing("It has none."),
          insight?.command && h("pre.command", {}, insight.command),
        ),
        filesCard(id, listing),
      ),
    ),
  ];
}

async function cancel(run, path) {
  if (!confirm(`Cancel ${run.id}?`)) return;
  askedToStop.add(attemptOf(run));
  redraw();
  await ask(`${path}/cancel`, {}, "POST").catch((error) => {
    // After a timeout, the server still means to cancel the run.
    if (error.status !== 504) askedToStop.delete(attemptOf(run));
    alert(error.message);
  });
}

/** `chosen` is the number of the attempt whose log is open, unless that is the latest. */
function attemptsCard(run, attempts, chosen) {
  if (!chosen && attempts.every((attempt) => attempt.is_current)) return null;
  const entry = ({ number, ending, cause, host, seconds, is_current }) => {
    const isOpen = chosen ? chosen === `${number}` : is_current;
    const onclick = () => go({ attempt: is_current ? null : number });
    return h(
      "li",
      {},
      h("b", {}, `Attempt ${number}`),
      ending ? badge(...ENDINGS[ending]) : badge(is_current ? marksOf(run)[0] : "unknown"),
      h("span.dim", {}, present([host, seconds != null && span(seconds)]).join(" · ")),
      h("button", { onclick, disabled: isOpen }, "Show log"),
      cause && h("p", {}, prose(cause)),
    );
  };
  const back = chosen && h("button", { onclick: () => go({ attempt: null }) }, "Latest log");
  return card("Attempts", back, h("ul.attempts", {}, attempts.map(entry)));
}

function verdictCard(run, insight) {
  if (isStopping(run)) {
    const text = "It is stopping. It counts as cancelled once all its processes have ended.";
    return card("Verdict", null, h("p", {}, text));
  }
  if (insight?.account.state !== run.state)
    return card("Verdict", null, nothing("Looking into it…"));
  const { causes, notes } = insight.account;
  const cause = ({ code, evidence, advice }) =>
    h(
      "div.cause",
      {},
      h("p", {}, badge("unknown", code), " ", prose(evidence)),
      h("p.dim", {}, h("b", {}, "Next: "), prose(advice)),
    );
  const health = insight.is_judged
    ? "labq finds nothing amiss."
    : run.state === "running"
      ? "It is too young to judge."
      : "It has too few samples to judge.";
  const remarks = present([notes, !causes.length && run.note]);
  return card(
    "Verdict",
    null,
    run.divergence && h("p.bad", {}, `Its ${run.divergence}: the values are no longer finite.`),
    causes.length ? causes.map(cause) : !run.divergence && h("p", {}, health),
    remarks.map((note) => h("p.dim", {}, prose(note))),
  );
}

function miniature(name, remark, trace, options) {
  return h(
    "figure",
    {},
    h("figcaption", {}, name, " ", remark),
    chart(name, [{ ...trace, slot: 0 }], options),
  );
}

function usageCard(usage) {
  if (!usage?.history.length) return null;
  let elapsed = 0;
  const slices = usage.history.map((slice) => ({ ...slice, at: (elapsed += slice.ms) / 1000 }));
  const plot = (label, remark, valueOf, yScale, from = [0]) => {
    const points = slices
      .map((slice) => [slice.at, 1, valueOf(slice)])
      .filter(([, , value]) => Number.isFinite(value));
    const options = { xName: "time", xScale: TIME_SCALE, xFrom: [0, elapsed / 1000], yScale, from };
    return miniature(label, h("span.dim", {}, remark), { label, points, diverged_at: [] }, options);
  };
  const peak = (valueOf) =>
    `at most ${bytes(Math.max(...slices.map((slice) => valueOf(slice) ?? 0)))}`;
  const gpu = (_, at) =>
    plot(
      `GPU ${at + 1}`,
      `memory ${peak(({ gpus }) => gpus?.[at]?.memory)}`,
      ({ gpus }) => gpus?.[at]?.percents / gpus?.[at]?.samples,
      PERCENT_SCALE,
      [0, 100],
    );
  return card(
    "Resource use",
    null,
    h(
      "div.miniatures",
      {},
      plot("Cores", `of ${usage.cores}`, (slice) => slice.cpu_ms / slice.ms, PLAIN_SCALE, [
        0,
        usage.cores,
      ]),
      plot(
        "Memory",
        peak((slice) => slice.memory),
        (slice) => slice.memory,
        SIZE_SCALE,
      ),
      plot(
        "Storage",
        "read and written, a second",
        (slice) => ((slice.read + slice.written) * 1000) / slice.ms,
        SIZE_SCALE,
        [0, 1024],
      ),
      Array.from({ length: Math.max(...slices.map(({ gpus }) => gpus?.length ?? 0)) }, gpu),
    ),
  );
}

function filesCard(id, { files, is_cut }) {
  const entry = ({ path, size }) =>
    h(
      "li",
      {},
      size == null
        ? h("span", {}, path)
        : h("a", { href: fileAddress(id, path), target: "_blank" }, path),
      h("span.dim", {}, size == null ? "not served" : bytes(size)),
    );
  return card(
    "Files",
    null,
    files.length ? h("ul.files", {}, files.map(entry)) : nothing("None is on this machine."),
    is_cut && h("p.dim", {}, "Its folder has more."),
  );
}
