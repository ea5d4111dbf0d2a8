// Lines of code. Only those in sight have elements, so length costs nothing.

const ROW_HEIGHT = 20;
const SPARE_ROWS = 20;

function coloured(line) {
  const pieces = [];
  for (let n = 0; n < line.length; n += 2) {
    pieces.push(line[n] ? html("span", { class: line[n] }, line[n + 1]) : line[n + 1]);
  }
  return pieces;
}

const plainText = (line) => line.filter((_, n) => n % 2).join("");
const numbered = (lines) => lines.map((line, n) => ({ line, gutter: [n + 1] }));

/**
 * A row has a `line` and the texts of its `gutter`. It may have a `style`, a `badge`, `isStop` for
 * the keys n and p, and `hidden` rows that it unfolds into.
 */
class Listing {
  constructor(label, { onMove, onOpen } = {}) {
    Object.assign(this, { rows: [], cursor: -1, onMove, onOpen });
    this.window = html("div", { class: "window" });
    this.sheet = html("div", { class: "sheet" }, this.window);
    this.element = html("div", { class: "listing", tabindex: 0, "aria-label": label }, this.sheet);
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("keydown", (event) => this.press(event));
    this.element.addEventListener("click", (event) => this.click(event));
    new ResizeObserver(() => this.draw()).observe(this.element);
    this.finder = html("input", { type: "search", placeholder: "Find", "aria-label": "Find" });
    this.finder.addEventListener("input", () => this.find(0));
    this.finder.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.find(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") this.element.focus();
    });
  }

  show(rows) {
    Object.assign(this, { rows, cursor: -1 });
    this.sheet.style.minWidth = "";
    this.element.scrollTo(0, 0);
    this.refresh();
  }

  refresh() {
    this.drawn = null;
    this.sheet.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const end = first + Math.ceil(clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    if (this.drawn === `${first} ${end}`) return;
    this.drawn = `${first} ${end}`;
    // Rows that stay in sight keep their elements, and with them any text that the user has marked.
    const wanted = this.rows.slice(first, end).map((row, n) => this.rowElement(row, first + n));
    const kept = new Set(wanted);
    for (const old of [...this.window.children]) if (!kept.has(old)) old.remove();
    wanted.forEach((element, n) => {
      const there = this.window.children[n] ?? null;
      if (there !== element) this.window.insertBefore(element, there);
    });
    this.window.style.top = `${first * ROW_HEIGHT}px`;
    this.sheet.style.minWidth = `${this.window.offsetWidth}px`;
  }

  rowElement(row, index) {
    row.element ??= html(
      "div",
      {},
      html(
        "span",
        { class: "gutter" },
        row.gutter.map((text) => html("span", {}, text)),
      ),
      html("code", {}, coloured(row.line)),
      row.badge && html("span", { class: "badge" }, row.badge),
    );
    row.element.className = `row ${row.style ?? ""} ${index === this.cursor ? "cursor" : ""}`;
    row.element.dataset.index = index;
    return row.element;
  }

  reveal(index) {
    const { scrollTop, clientHeight } = this.element;
    const top = index * ROW_HEIGHT;
    this.refresh();
    if (top < scrollTop || top + 2 * ROW_HEIGHT > scrollTop + clientHeight) {
      this.element.scrollTop = top - clientHeight / 3;
      this.draw();
    }
  }

  move(index) {
    if (!this.rows.length) return;
    this.cursor = Math.min(Math.max(index, 0), this.rows.length - 1);
    this.reveal(this.cursor);
    this.onMove?.(this.cursor);
  }

  unfold(index) {
    this.rows = this.rows
      .slice(0, index)
      .concat(this.rows[index].hidden, this.rows.slice(index + 1));
    this.refresh();
  }

  click(event) {
    const index = Number(event.target.closest(".row")?.dataset.index);
    if (this.rows[index]?.hidden) this.unfold(index);
    else if (this.rows[index]) this.move(index);
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.floor(this.element.clientHeight / ROW_HEIGHT);
    const all = this.rows.length;
    const steps = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: all,
      Home: -all,
    };
    if (event.key in steps) this.move(this.cursor + steps[event.key]);
    else if (event.key !== "Enter") return;
    else if (this.rows[this.cursor]?.hidden) this.unfold(this.cursor);
    else this.onOpen?.();
    event.preventDefault();
  }

  /** The first row that passes `test`, going round from the cursor. A step of 0 starts at it. */
  search(step, test) {
    const count = this.rows.length;
    const start = this.cursor < 0 ? Math.min(step, 0) : this.cursor + step;
    for (let n = 0; n < count; n++) {
      const index = (start + n * (step || 1) + 2 * count) % count;
      if (test(this.rows[index])) return index;
    }
    return -1;
  }

  jump(step) {
    const index = this.search(step, (row) => row.isStop);
    if (index >= 0) this.move(index);
  }

  find(step) {
    const wanted = this.finder.value.toLowerCase();
    const matches = (row) =>
      row.hidden ? row.hidden.some(matches) : plainText(row.line).toLowerCase().includes(wanted);
    let index = wanted ? this.search(step, matches) : -1;
    this.finder.setAttribute("aria-invalid", Boolean(wanted) && index < 0);
    if (index < 0) return;
    const { hidden } = this.rows[index];
    if (hidden) {
      this.unfold(index);
      index += step < 0 ? hidden.findLastIndex(matches) : hidden.findIndex(matches);
    }
    this.move(index);
  }
}
