// Making elements. Strings become text nodes, and nothing in the page parses markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  return put(element, children);
}

/** Replaces the children. They may be nested in arrays, and null or false stands for none. */
function put(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const link = (text, onclick) => html("button", { class: "link", onclick }, text);
const muted = (...children) => html("span", { class: "muted" }, children);
const toolbar = (...children) => html("div", { class: "toolbar" }, children);
const empty = (text) => html("p", { class: "empty" }, text);

/** Buttons of which one is chosen, and which the arrow keys go through. */
class Choice {
  /** Each item is an element to show between the buttons, or has a `value` and a `label`. */
  constructor(style, label, items, onChoose) {
    this.buttons = new Map();
    const children = items.map((item) => {
      if (item instanceof Element) return item;
      const attributes = { role: "radio", title: item.title, onclick: () => onChoose(item.value) };
      this.buttons.set(item.value, html("button", attributes, item.label));
      return this.buttons.get(item.value);
    });
    this.element = html("div", { class: style, role: "radiogroup", "aria-label": label }, children);
    this.element.addEventListener("keydown", (event) => {
      const buttons = [...this.buttons.values()];
      const next = buttons[buttons.indexOf(event.target) + arrowStep(event)];
      if (!arrowStep(event) || !next) return;
      event.preventDefault();
      next.focus();
      next.click();
    });
  }

  mark(value) {
    for (const [own, button] of this.buttons) {
      button.setAttribute("aria-checked", own === value);
      button.tabIndex = own === value ? 0 : -1;
    }
    this.buttons.get(value)?.scrollIntoView({ block: "nearest" });
  }
}

function arrowStep(event) {
  return { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key] ?? 0;
}

/** Columns are [heading, class]. A row has `cells`, and may have `choose`. Long tables grow on demand. */
function table(columns, rows) {
  const PAGE = 500;
  const body = html("tbody");
  const more = html("button", { class: "action", onclick: extend }, "Show more");
  function extend() {
    for (const row of rows.slice(body.rows.length, body.rows.length + PAGE)) {
      const cells = row.cells.map((cell, n) => html("td", { class: columns[n][1] }, cell));
      const tabindex = body.rows.length ? -1 : 0;
      row.element = html("tr", { tabindex, onclick: () => row.choose?.() }, cells);
      body.append(row.element);
    }
    more.hidden = body.rows.length === rows.length;
  }
  body.addEventListener("keydown", (event) => {
    const step = event.key === "Enter" ? 0 : arrowStep(event) || NaN;
    const next = body.rows[event.target.sectionRowIndex + step];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
  extend();
  const head = html(
    "tr",
    {},
    columns.map(([text, style]) => html("th", { class: style }, text)),
  );
  return [html("table", {}, html("thead", {}, head), body), more];
}

function figures(pairs) {
  const figure = ([value, label]) => html("div", {}, html("strong", {}, value), muted(label));
  return html("div", { class: "figures" }, pairs.map(figure));
}

const whole = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const percent = (share) => `${(share * 100).toFixed(1)}%`;
const shortened = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(count || 1) / 10), 4);
  return `${rounded(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds >= 1) return `${rounded(seconds)} s`;
  return seconds >= 1e-3 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds * 1e6)} µs`;
}
