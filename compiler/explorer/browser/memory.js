// The buffer plan: addresses against lifetimes.

const CHART = { width: 1000, left: 84, right: 16, top: 12, bottom: 40 };

/** Multiples of `step` from 0 to `most`, where `step` is the least of `steps` that gives few enough. */
function ticks(most, steps) {
  const step = steps.find((size) => most / size <= 10) ?? most;
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, n) => n * step);
}

const BINARY_STEPS = Array.from({ length: 58 }, (_, n) => 64 * 2 ** n);
const DECIMAL_STEPS = Array.from(
  { length: 24 },
  (_, n) => [1, 2, 5][n % 3] * 10 ** Math.floor(n / 3),
);

/** A chart's frame. Each tick is a position in it and a text. */
function axes(height, xTicks, yTicks, xTitle) {
  const { width, left, right, top, bottom } = CHART;
  const floor = height - bottom;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}` },
    xTicks.map(([x, text]) => [
      svg("line", { x1: x, x2: x, y1: top, y2: floor }),
      svg("text", { class: "middle", x, y: floor + 16 }, text),
    ]),
    yTicks.map(([y, text]) => [
      svg("line", { x1: left, x2: width - right, y1: y, y2: y }),
      svg("text", { class: "end", x: left - 8, y: y + 4 }, text),
    ]),
    svg("text", { class: "middle", x: (left + width - right) / 2, y: height - 4 }, xTitle),
  );
}

const sizeOf = (buffer) =>
  typeof buffer.bytes === "number" ? bytes(buffer.bytes) : `${buffer.bytes} B`;

function whereIs({ place, position }) {
  return place === "stack" ? place : `${place === "arena" ? "offset" : place} ${whole(position)}`;
}

function memoryView(panel) {
  const page = html("div", { class: "scroller" });
  const entries = new EntryChoice(draw);
  let marks = [];
  let rows = [];
  put(panel, toolbar(entries.element, html("div", { class: "heading" }), legend()), page);

  /** `extent` gives a buffer's lowest and highest level, out of `levels`. */
  function chart(buffers, { levels, height, extent, yTicks }) {
    const { nodes, memory } = entries.entry;
    const { width, left, right, top, bottom } = CHART;
    const steps = memory.buffers.reduce((most, buffer) => Math.max(most, buffer.end), 1);
    const x = (step) => left + (step / steps) * (width - left - right);
    const y = (level) => height - bottom - (level / levels) * (height - top - bottom);
    const xTicks = ticks(steps, DECIMAL_STEPS).map((step) => [x(step), step]);
    const frame = axes(
      height,
      xTicks,
      yTicks.map(([at, text]) => [y(at), text]),
      "calls, in program order",
    );
    for (const buffer of buffers) {
      const [low, high] = extent(buffer);
      const node = nodes[buffer.node];
      const box = { x: x(buffer.start), y: y(high), width: x(buffer.end) - x(buffer.start) };
      box.height = Math.max(y(low) - y(high), 2);
      const about = `${node?.name ?? "copy"}: ${buffer.type}, ${sizeOf(buffer)}, at ${whereIs(buffer)}`;
      const onclick = () => select({ node });
      const element = svg(
        "rect",
        { class: `buffer ${family(node)}`, ...box, onclick },
        svg("title", {}, about),
      );
      marks.push({ element, node });
      frame.append(element);
      if (box.height > 15 && box.width > 7 * buffer.type.length + 8) {
        frame.append(
          svg(
            "text",
            { class: "inside", x: box.x + 5, y: box.y + box.height / 2 + 4 },
            buffer.type,
          ),
        );
      }
    }
    return frame;
  }

  function draw({ nodes, memory }) {
    const { buffers, arenaBytes, slots } = memory;
    const [fixed, growing] = ["arena", "slot"].map((place) =>
      buffers.filter((x) => x.place === place),
    );
    marks = [];
    rows = buffers.map((buffer) => {
      const node = nodes[buffer.node];
      const writer = [swatch(node), node?.name ?? "copy"];
      const cells = [
        writer,
        buffer.type,
        sizeOf(buffer),
        whereIs(buffer),
        `${buffer.start}–${buffer.end}`,
      ];
      return { cells, node, choose: () => select({ node }) };
    });
    const byOffset = {
      levels: arenaBytes,
      height: 360,
      extent: (buffer) => [buffer.position, buffer.position + buffer.bytes],
      yTicks: ticks(arenaBytes, BINARY_STEPS).map((offset) => [offset, bytes(offset)]),
    };
    const bySlot = {
      levels: slots,
      height: CHART.top + CHART.bottom + 28 * slots,
      extent: (buffer) => [buffer.position - 0.9, buffer.position - 0.1],
      yTicks: Array.from({ length: slots }, (_, n) => [n + 0.5, `slot ${n + 1}`]),
    };
    const columns = [
      ["First written by"],
      ["Type", "code"],
      ["Size", "right"],
      ["Place"],
      ["Lifetime", "right"],
    ];
    put(
      page,
      figures([
        [bytes(arenaBytes), "static arena"],
        [bytes(fixed.reduce((sum, buffer) => sum + buffer.bytes, 0)), "the same without reuse"],
        [whole(slots), "slots that grow"],
        [whole(memory.copies), "copies"],
        [whole(memory.swaps), "swaps"],
      ]),
      fixed.length > 0 && [html("h3", {}, "Static sizes, by offset"), chart(fixed, byOffset)],
      growing.length > 0 && [
        html("h3", {}, "Dynamic sizes and swapped carries, by slot"),
        chart(growing, bySlot),
      ],
      rows.length
        ? [html("h3", {}, "Buffers"), table(columns, rows)]
        : empty("No tensor is stored on the way."),
    );
    mark();
  }

  function mark() {
    const chosen = new Set(selection.nodes);
    for (const { element, node } of [...marks, ...rows])
      element?.classList.toggle("chosen", chosen.has(node));
  }

  function update() {
    entries.follow();
    mark();
  }

  return { update, focus: () => rows[0]?.element.focus({ preventScroll: true }) };
}
