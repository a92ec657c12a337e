// The course of a search: the best value so far, and the metric against each parameter.

const MARK_LOOKS = { dot: "slot0", faint_dot: "slot6.faint", cross: "slot3", curve: "slot1" };

function searchCard(charts) {
  if (!charts.length) return null;
  const panel = (own) => h("div.chart", { paint: (box) => paintScatter(box, own) });
  const entry = ({ label, mark }) => {
    const points = mark === "curve" ? [1, 19] : [10];
    const sample = marks({ mark, points: points.map((step) => ({ step, mean: 5 })) }, Number, Number);
    const icon = svg("svg.swatch", { viewBox: "0 0 20 10", "aria-hidden": true }, sample);
    return h("li", {}, icon, h("span", {}, label));
  };
  const meaning =
    "Each dot is a run's last value. A stopped run had less time than the others. Runs that are " +
    "far worse than the rest lie on the edge.";
  return card(
    "The search",
    null,
    h("div.scatters", {}, charts.map(panel)),
    h("ul.legend", {}, charts[0].lines.map(entry)),
    h("p.small", {}, meaning),
  );
}

/** One path for all the points of a line. A stroke of no length is a dot. */
function marks({ mark, points }, x, y) {
  const places = points.map(({ step, mean }) => `${x(step)} ${y(mean)}`);
  const shape = mark === "cross" ? "m-4 -4l8 8m0 -8l-8 8" : "h0";
  const d = mark === "curve" ? `M${places.join("L")}` : places.map((it) => `M${it}${shape}`).join("");
  const kind = mark.endsWith("dot") ? "curve.dot" : mark;
  return places.length > 0 && svg(`path.${kind}.${MARK_LOOKS[mark]}`, { d });
}

function paintScatter(box, { x_label, y_label, is_x_log, x_categories, lines }) {
  const [width, height] = [box.clientWidth, box.clientHeight];
  const points = lines.flatMap((line) => line.points);
  const down = height - CHART_MARGIN.top - CHART_MARGIN.bottom;
  const ys = axis(
    points.map(({ mean }) => mean),
    { margin: 0.06, wanted: 4 },
  );
  const left = 14 + 7 * Math.max(3, ...ys.ticks.map((tick) => figure(tick, 6).length));
  const across = Math.max(1, width - left - CHART_MARGIN.right);
  const count = x_categories.length;
  const xs = axis(count ? [-0.5, count - 0.5] : points.map(({ step }) => step), {
    isLog: is_x_log,
    margin: 0.04,
    wanted: Math.ceil(across / 80),
  });
  const x = (value) => Number((xs.place(value) * across).toFixed(1));
  const y = (value) => Number(((1 - ys.place(value)) * down).toFixed(1));
  const ticks = count ? [...x_categories.entries()] : xs.ticks.map((it) => [it, figure(it, 6)]);
  const plot = svg(
    "g",
    { transform: `translate(${left} ${CHART_MARGIN.top})` },
    ys.ticks.map((tick) => [
      svg("path.grid", { d: `M0 ${y(tick)}H${across}` }),
      svg("text", { x: -8, y: y(tick) + 4, "text-anchor": "end" }, figure(tick, 6)),
    ]),
    svg("path.edge", { d: `M0 ${down}H${across}` }),
    ticks.map(([at, label]) => svg("text.middle", { x: x(at), y: down + 17 }, label)),
    svg("text.middle", { x: across / 2, y: down + 35 }, x_label),
    lines.toReversed().map((line) => marks(line, x, y)),
  );
  show(box, svg("svg", { width, height, role: "img", "aria-label": `${y_label} by ${x_label}` }, plot));
}
