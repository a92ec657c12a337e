// Which parameters matter: each one's share of the variation, and the mean at each of its values.

function effectsCard({ parameters, remarks }, subject) {
  if (!parameters.length) return null;
  const means = parameters.flatMap(({ levels }) => levels.map(({ mean }) => mean));
  // All parameters share one scale, so that a small effect looks small.
  const { place } = axis(means.filter(Number.isFinite), { margin: 0.06 });
  const dot = (mean) =>
    Number.isFinite(mean) &&
    svg("circle", { cx: `${(100 * place(mean) || 0).toFixed(1)}%`, cy: "50%", r: 4 });
  const level = ({ label, n, mean, shown, diverged }) =>
    h(
      "li",
      {},
      h("span", {}, label),
      svg("svg.track", { "aria-hidden": true }, dot(mean)),
      h("b", {}, shown ?? "–"),
      h(
        "span.dim",
        {},
        `n=${n}`,
        diverged > 0 && [", ", h("span.bad", {}, `${diverged} diverged`)],
      ),
    );
  const effect = ({ names, share, caveats, levels }) =>
    h(
      "section.effect",
      {},
      h(
        "h3",
        {},
        h("span", {}, names.join(", ")),
        share != null && meter(share),
        h("b", {}, share == null ? "unknown" : `${Math.round(100 * share)}%`),
      ),
      h("ul", {}, levels.map(level)),
      caveats.length > 0 && h("p.small", {}, caveats.join(" ")),
    );
  const meaning =
    `The runs differ in ${subject}. Each percentage is the share of that variance which the ` +
    "parameter explains, beyond what the others explain. Below it is the mean at each of the " +
    "parameter's values. Other values could give other shares.";
  return card(
    "Which parameters matter",
    null,
    h("p.dim", {}, meaning),
    h("div.effects", {}, parameters.map(effect)),
    remarks.length > 0 && h("p.small", {}, remarks.join(" ")),
  );
}
