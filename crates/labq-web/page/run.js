// The page of one run.

const TIME_SCALE = { words: span, units: [1, 60, 3600, 86400] };
const SIZE_SCALE = { words: bytes, units: [1, 2 ** 10, 2 ** 20, 2 ** 30, 2 ** 40] };
const PERCENT_SCALE = { words: (value) => `${figure(value)}%`, units: [1] };

let openLog;

async function runView(_source, _overview, { id }) {
  if (openLog?.id !== id) openLog = new Log(id);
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
  const canCancel = ["queued", "running"].includes(run.state);
  const plot = (trace) =>
    miniature(trace.label, trace.diverged_at.length > 0 && h("b.bad", {}, "diverged"), trace);
  return [
    h(
      "div.headline",
      {},
      h("h2", {}, run.id),
      badge(run.state),
      h("span.dim", {}, particulars.join(" · ")),
      canCancel && h("button.danger", { onclick: () => cancel(log) }, "Cancel run"),
    ),
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        verdictCard(run, insight),
        log.card(),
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

async function cancel({ id, path }) {
  if (confirm(`Cancel ${id}?`))
    await ask(`${path}/cancel`, {}, "POST").catch((error) => alert(error.message));
}

function verdictCard(run, insight) {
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
    causes.length ? causes.map(cause) : h("p", {}, health),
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
