// Building elements and bringing them up to date. A string only ever becomes a text node.

/** Set on the element itself, and not as attributes. */
const PROPERTIES = [
  "onclick",
  "onchange",
  "oninput",
  "onscroll",
  "onpointermove",
  "onpointerleave",
  "checked",
  "paint",
  "fit",
];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function filled(element, name, attributes, children) {
  const classes = name.split(".").slice(1).filter(Boolean).join(" ");
  for (const [key, value] of Object.entries({ class: classes || null, ...attributes })) {
    if (PROPERTIES.includes(key)) element[key] = value;
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

/** `name` is a tag and its classes, as in `td.figure`. */
function h(name, attributes, ...children) {
  return filled(document.createElement(name.split(".")[0]), name, attributes, children);
}

function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name.split(".")[0]);
  return filled(element, name, attributes, children);
}

/**
 * Changes only what differs, so that news takes away no focus, selection or click. An element with
 * `paint` keeps its children, and fills itself once it has its size. Before that, one with `fit`
 * may change the layout.
 */
function show(parent, ...children) {
  const hasFit = parent.querySelector(".scroller");
  const scrolled = hasFit && scrollY;
  patchChildren(parent, present(children));
  for (const element of parent.querySelectorAll(".scroller")) element.fit?.(element);
  // While layouts were tried, the page may have been shorter.
  if (hasFit && scrollY !== scrolled) scrollTo(scrollX, scrolled);
  for (const element of parent.querySelectorAll("*")) element.paint?.(element);
}

function patchChildren(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, at) => (old[at] ? patch(old[at], child) : parent.append(child)));
  old.slice(children.length).forEach((node) => node.remove());
}

function patch(old, next) {
  if (old.nodeName !== next.nodeName || old.id !== next.id) return old.replaceWith(next);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const key of PROPERTIES) old[key] = next[key];
  const value = next.value;
  if (!next.paint) patchChildren(old, [...next.childNodes]);
  const isTyping = old.type === "search" && old === document.activeElement;
  if (old.value !== value && !isTyping) old.value = value;
}

function choice(label, options, chosen, choose) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  const onchange = (event) => choose(event.target.value);
  const select = h("select", { "aria-label": label, onchange }, options.map(option));
  return h("label.choice", {}, h("span", {}, label), select);
}

function toggle(label, checked, set) {
  const onchange = (event) => set(event.target.checked);
  return h("label.toggle", {}, h("input", { type: "checkbox", checked, onchange }), label);
}

function search(placeholder, value, set) {
  const oninput = (event) => set(event.target.value);
  return h("input", { type: "search", "aria-label": "Filter", placeholder, value, oninput });
}

function card(title, tools, ...body) {
  const head = h("header", {}, h("h2", {}, title), h("div.tools", {}, tools));
  return h("section.card", { "aria-label": title }, head, body);
}

const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([k, v]) => [h("dt", {}, k), h("dd", {}, v)]),
  );
/** A message of labq's, with its `commands` set apart. */
const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));
const nothing = (text) => h("p.nothing", {}, prose(text));
const badge = (state, text = state) => h(`span.badge.${state}`, {}, text);
