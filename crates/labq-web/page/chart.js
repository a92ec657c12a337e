// Mean curves with their bands. A point is [step, runs, mean, band].

const CHART_MARGIN = { top: 10, right: 16, bottom: 40 };
/** How many times larger than the trusted values a diverging curve may be, and stay in view. */
const [BAD_SIDE_ROOM, GOOD_SIDE_ROOM] = [10, 1000];
const PLAIN_SCALE = { words: (value) => figure(value, 6), units: [1] };

/** After the colours are used up, lines are dashed. */
const look = (slot) => `slot${slot % COLOURS}.${slot >= COLOURS ? "dashed" : ""}`;

function swatch(slot) {
  const line = svg("path.curve", { d: "M1 5H19" });
  return svg(`svg.swatch.${look(slot)}`, { viewBox: "0 0 20 10", "aria-hidden": true }, line);
}

/** `lines` are traces, each with its `slot`. The axes also hold the values `from` and `xFrom`. */
function chart(name, lines, options = {}) {
  return h("div.chart", { paint: (box) => paintChart(box, name, lines, options) });
}

function legend(lines) {
  const entry = ({ slot, label, diverged_at: { length } }) =>
    h(
      "li",
      {},
      swatch(slot),
      h("span", {}, label),
      length > 0 && h("b", {}, `× ${length} diverged`),
    );
  return h("ul.legend", {}, lines.map(entry));
}

/**
 * Returns a test for the points of a curve that blows up on its way to diverging: those that are
 * many times the size of all values that can be trusted. The good side gets far more room.
 */
function blowUpTest(lines, goal) {
  const trusted = lines.flatMap(({ points, diverged_at }) => {
    const lastDivergence = Math.max(...diverged_at);
    return points.filter(([step]) => step >= lastDivergence);
  });
  if (!trusted.length) return () => false;
  const starts = lines.flatMap((line) => line.points.slice(0, 1));
  const [low, high] = extent([...trusted, ...starts].map(([, , mean]) => mean));
  const size = Math.max(-low, high) || 1;
  return ([, , mean]) => {
    const isGood = goal === (mean > high ? "max" : "min");
    return Math.abs(mean) > size * (isGood ? GOOD_SIDE_ROOM : BAD_SIDE_ROOM);
  };
}

/** Neither a curve that blows up nor a wide band may flatten all the others. */
function valuesInView(lines, { hasBands, isLog, from, goal }) {
  const hasBlownUp = isLog ? () => false : blowUpTest(lines, goal);
  const points = lines.flatMap((line) => line.points).filter((point) => !hasBlownUp(point));
  const means = points.map(([, , mean]) => mean);
  const [low, high] = extent(means);
  const slack = (high - low) / 5 || Infinity;
  const ends = hasBands && !isLog ? points.flatMap(([, , , band]) => band ?? []) : [];
  const near = ends.map((end) => Math.max(low - slack, Math.min(end, high + slack)));
  return [means, near, from ?? []].flat();
}

function paintChart(box, name, lines, options) {
  const { xName = "step", xScale = PLAIN_SCALE, yScale = PLAIN_SCALE, hasBands, isLog } = options;
  const [width, height] = [box.clientWidth, box.clientHeight];
  const down = height - CHART_MARGIN.top - CHART_MARGIN.bottom;
  const wanted = Math.max(4, Math.ceil(down / 45));
  const ys = axis(valuesInView(lines, options), {
    isLog,
    margin: 0.05,
    wanted,
    units: yScale.units,
  });
  const left = 14 + 7 * Math.max(3, ...ys.ticks.map((tick) => yScale.words(tick).length));
  const across = Math.max(1, width - left - CHART_MARGIN.right);
  const steps = lines.flatMap((line) =>
    [line.points.map(([step]) => step), line.diverged_at].flat(),
  );
  const xs = axis(steps.concat(options.xFrom ?? []), {
    margin: 0.015,
    wanted: Math.ceil(across / 70),
    units: xScale.units,
  });
  const x = (step) => Number((xs.place(step) * across).toFixed(1));
  const y = (value) => Number(((1 - ys.place(value)) * down).toFixed(1));

  const frame = [
    ys.ticks.map((tick) => [
      svg("path.grid", { d: `M0 ${y(tick)}H${across}` }),
      svg("text", { x: -8, y: y(tick) + 4, "text-anchor": "end" }, yScale.words(tick)),
    ]),
    svg("path.edge", { d: `M0 ${down}H${across}` }),
    xs.ticks.map((tick) => svg("text.middle", { x: x(tick), y: down + 17 }, xScale.words(tick))),
    svg("text.middle", { x: across / 2, y: down + 35 }, xName),
  ];
  const area = svg(
    "svg",
    { width: across, height: down },
    hasBands && lines.map((line) => band(line, x, y)),
    lines.map((line) => curve(line, x, y)),
  );
  const marks = lines.map((line) => divergences(line, x, y, down));
  const pointer = svg("g.pointer", {});
  const plot = svg(
    "g",
    { transform: `translate(${left} ${CHART_MARGIN.top})` },
    frame,
    area,
    marks,
    pointer,
  );
  show(box, svg("svg", { width, height, role: "img", "aria-label": name }, plot), h("div.tip", {}));

  const point = () => {
    const at = box.pointerAt - left;
    const isInside = at >= 0 && at <= across;
    showReadings(box, isInside ? lines : [], at, { x, y, down, xName, xScale, yScale });
    box.classList.toggle("pointing-right", at > across / 2);
  };
  const pointTo = (at) => ((box.pointerAt = at), point());
  box.onpointermove = (event) => pointTo(event.clientX - box.getBoundingClientRect().left);
  box.onpointerleave = () => pointTo(NaN);
  point();
}

function curve({ slot, points }, x, y) {
  const path = points.map(([step, , mean]) => `${x(step)} ${y(mean)}`).join("L");
  const kind = points.length === 1 ? "dot" : "";
  return path && svg(`path.curve.${kind}.${look(slot)}`, { d: `M${path}h0` });
}

function band({ slot, points }, x, y) {
  const sure = points.filter(([, , , interval]) => interval);
  const side = (end) => sure.map(([step, , , interval]) => `${x(step)} ${y(interval[end])}`);
  const outline = [...side(0), ...side(1).reverse()].join("L");
  const kind = sure.length === 1 ? "whisker" : "band";
  return outline && svg(`path.${kind}.${look(slot)}`, { d: `M${outline}Z` });
}

/** At its step, level with the line before it, and never out of sight. */
function divergences({ slot, points, diverged_at }, x, y, down) {
  return diverged_at.map((step) => {
    const before = points.findLast(([known]) => known <= step);
    const level = before ? Math.max(0, Math.min(y(before[2]), down)) : 0;
    const d = `M${x(step) - 5} ${level - 5}l10 10m0 -10l-10 10`;
    return svg(`path.cross.${look(slot)}`, { d }, svg("title", {}, `diverged at step ${step}`));
  });
}

/** The values of all lines at the step that is nearest to the pointer. */
function showReadings(box, lines, at, { x, y, down, xName, xScale, yScale }) {
  const nearest = (points, to) =>
    points.reduce((a, b) => (Math.abs(x(b[0]) - to) < Math.abs(x(a[0]) - to) ? b : a), points[0]);
  const [step] =
    nearest(
      lines.flatMap((line) => line.points),
      at,
    ) ?? [];
  const readings = lines
    .filter(({ points }) => points[0]?.[0] <= step && step <= points.at(-1)[0])
    .map((line) => ({ ...line, point: nearest(line.points, x(step)) }))
    .sort((a, b) => b.point[2] - a.point[2]);
  const dot = ({ slot, point: [own, , mean] }) =>
    y(mean) >= 0 &&
    y(mean) <= down &&
    svg(`circle.${look(slot)}`, { cx: x(own), cy: y(mean), r: 3.5 });
  const row = ({ slot, label, point: [, , mean] }) =>
    h(
      "div",
      {},
      swatch(slot),
      h("span", {}, label),
      h("b", {}, yScale.words(Number(mean.toPrecision(4)))),
    );
  const isShown = readings.length > 0;
  show(
    box.querySelector(".pointer"),
    isShown && svg("path.edge", { d: `M${x(step)} 0V${down}` }),
    readings.map(dot),
  );
  show(
    box.querySelector(".tip"),
    isShown && h("p", {}, `${xName} ${xScale.words(step)}`),
    readings.map(row),
  );
}
