// The filter's small language: words to look for, and conditions such as `lr<0.1` or `fold=1,2`.

/** The orders, of a row's value against the typed one, for which each sign holds. */
const SIGNS = {
  "=": [0],
  "==": [0],
  "!=": [-1, 1],
  "<": [-1],
  "<=": [-1, 0],
  ">": [1],
  ">=": [0, 1],
};
/** A text in quotes or brackets, a sign, a comma, or a word. */
const TOKEN = /"[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|[<>=!]+|,|[^\s<>=!,]+/g;
const MOST_HINTED = 8;

const isSign = (token = "") => /^[<>=!]/.test(token);
const unquoted = (token) => token.replace(/^(["'])(.*)\1$/, "$2");
const isNumber = (text) => !isNaN(asNumber(text));
const plainText = (text) => `${text}`.toLowerCase().replace(/\s/g, "");
const firstFew = (names) =>
  names.slice(0, MOST_HINTED).join(", ") + (names.length > MOST_HINTED ? ", …" : "");

/** Splits a filter into terms. Each has a `word`, or else a `name`, a `sign` and `values`. */
function termsOf(query) {
  const [tokens, terms] = [query.match(TOKEN) ?? [], []];
  const hasValue = () => tokens.length && tokens[0] !== "," && !isSign(tokens[0]);
  while (tokens.length) {
    const first = isSign(tokens[0]) ? "" : tokens.shift();
    const name = unquoted(first);
    if (!isSign(tokens[0])) {
      // On the command line, a whole condition is written in quotes.
      if (name !== first && /[<>=]/.test(name)) terms.push(...termsOf(name));
      else if (![",", "and", "&", "&&"].includes(first)) terms.push({ word: name });
      continue;
    }
    const [sign, values] = [tokens.shift(), []];
    if (isNumber(name) && hasValue() && !isNumber(tokens[0])) {
      // In `0.01<lr<0.1`, the name comes second, and may go on to another condition.
      const mirrored = sign.replace(/[<>]/, (it) => (it === "<" ? ">" : "<"));
      terms.push({ name: unquoted(tokens[0]), sign: mirrored, values: [name] });
      if (!isSign(tokens[1])) tokens.shift();
      continue;
    }
    while (hasValue() && !isSign(tokens[1])) {
      values.push(unquoted(tokens.shift()));
      if (tokens[0] !== ",") break;
      tokens.shift();
    }
    terms.push({ name, sign, values });
  }
  return terms;
}

const isBound = (sign) => /[<>]/.test(sign);

/** Says why a condition cannot be used, if it cannot. */
function faultOf({ name, sign, values }, names) {
  if (!names.includes(name))
    return `${name ? `there is no “${name}”` : "it has no name"}. Try ${firstFew(names)}`;
  if (!Object.hasOwn(SIGNS, sign)) return "the signs are =, !=, <, <=, > and >=";
  if (!values.length) return "it has no value";
  if (isBound(sign) && (values.length > 1 || !isNumber(values[0])))
    return `${sign} takes one number`;
}

function holds({ sign, values }, own) {
  if (isBound(sign)) return isNumber(own) && SIGNS[sign].includes(Math.sign(own - values[0]));
  const isEqual = (value) =>
    own != null && (plainText(own) === plainText(value) || compare(own, value) === 0);
  return values.some(isEqual) === SIGNS[sign].includes(0);
}

/**
 * Returns the `rows` for which every term holds, and `hints` about terms that are not understood or
 * match nothing. Conditions may use the `names`, whose values come from `valueOf`.
 */
function filtered(all, query, { names, valueOf, textOf }) {
  let rows = all;
  const hints = [];
  for (const term of termsOf(query ?? "")) {
    if (["or", "|", "||"].includes(term.word)) {
      hints.push("All terms must hold. For one of several values, write them as in fold=1,2.");
    } else if (term.word != null) {
      const hasWord = (row) => textOf(row).toLowerCase().includes(term.word.toLowerCase());
      if (!all.some(hasWord)) hints.push(`No row has the text “${term.word}”.`);
      rows = rows.filter(hasWord);
    } else {
      const alike = names.find((known) => plainText(known) === plainText(term.name));
      const name = names.includes(term.name) ? term.name : (alike ?? term.name);
      const written = `${name}${term.sign}${term.values.join(",")}`;
      const fault = faultOf({ ...term, name }, names);
      const meets = (row) => holds(term, valueOf(row, name));
      if (fault) hints.push(`“${written}” is ignored: ${fault}.`);
      else rows = rows.filter(meets);
      if (!fault && all.length && !all.some(meets)) {
        const known = [...new Set(present(all.map((row) => valueOf(row, name))))].sort(compare);
        hints.push(`No row has ${written}. Its values are: ${firstFew(known) || "none"}.`);
      }
    }
  }
  return {
    rows,
    hints: h(
      "div.hints",
      { role: "status" },
      hints.map((it) => h("p", {}, it)),
    ),
  };
}
