// Numbers in words, as on the command line, and the order of values.

const thousands = (number) => number.toLocaleString("en");
const count = (number, noun) => `${thousands(number)} ${noun}${number === 1 ? "" : "s"}`;

function figure(value, digits = 4) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size && (size < 1e-4 || size >= 1e7)
    ? rounded.toExponential().replace("+", "")
    : `${rounded}`;
}

function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${Math.round((amount / 1024 ** power) * 10) / 10}${"BKMGT"[power]}`;
}

function span(seconds) {
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))}s`;
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
    ["s", 1],
  ];
  const at = units.findIndex(([, length]) => seconds >= length);
  const [[large, long], [small, short]] = units.slice(at);
  const rest = Math.floor((seconds % long) / short);
  return `${Math.floor(seconds / long)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

const asNumber = (value) => (value === "" || value == null ? NaN : Number(value));
const collator = new Intl.Collator("en", { numeric: true });

/** Numbers by their size, and before all text. */
function compare(a, b) {
  const [x, y] = [asNumber(a), asNumber(b)];
  return isNaN(x) && isNaN(y) ? collator.compare(a, b) : isNaN(x) - isNaN(y) || x - y;
}
