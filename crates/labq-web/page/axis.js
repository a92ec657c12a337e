// From values to pixels, and where the ticks go.

function extent(values) {
  return values.reduce(
    ([low, high], v) => [Math.min(low, v), Math.max(high, v)],
    [Infinity, -Infinity],
  );
}

function roundTicks(low, high, wanted, unit = 1) {
  const rough = (high - low) / wanted / unit;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = unit * power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 2 * wanted);
  return Array.from({ length }, (_, at) => (first + at) * step);
}

function logTicks(low, high, wanted) {
  const powers = roundTicks(Math.floor(low), Math.ceil(high), wanted).filter(Number.isInteger);
  const factors = high - low < 2.5 ? [1, 2, 5] : [1];
  const ticks = powers.flatMap((power) => factors.map((factor) => factor * 10 ** power));
  const inside = ticks.filter((tick) => tick >= 10 ** low && tick <= 10 ** high);
  return inside.length > 2 ? inside : roundTicks(10 ** low, 10 ** high, wanted);
}

/** `place` gives a value's share of the axis. `units` are those in which ticks should be round. */
function axis(values, { isLog = false, margin = 0, wanted = 5, units = [1] }) {
  const scaled = (value) => (isLog ? Math.log10(Math.max(value, Number.MIN_VALUE)) : value);
  const usable = values.filter((value) => !isLog || value > 0);
  let [low, high] = usable.length ? extent(usable.map(scaled)) : [0, 1];
  const pad = low === high ? Math.abs(low) / 10 || 1 : (high - low) * margin;
  [low, high] = [low - pad, high + pad];
  const unit = units.findLast((length) => length * 2 <= high) ?? 1;
  return {
    ticks: isLog ? logTicks(low, high, wanted) : roundTicks(low, high, wanted, unit),
    place: (value) => Math.max(-10, Math.min((scaled(value) - low) / (high - low), 10)),
  };
}
