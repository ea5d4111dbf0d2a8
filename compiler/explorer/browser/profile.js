// One call's time by kernel, under the machine's roofline.

const intensity = (row) => row.flops / row.bytes;
const gigaflops = (row) => row.flops / row.seconds / 1e9;
const overlap = (a, b) =>
  Math.abs(a.x - b.x) < a.across + b.across && Math.abs(a.y - b.y) < a.up + b.up;

/** A logarithmic axis over whole powers of ten. */
function decades(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values) / 1.2));
  const high = Math.ceil(Math.log10(Math.max(...values) * 1.2));
  const at = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  const powers = Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n));
  return { at, least: 10 ** low, most: 10 ** high, ticks: powers.map((x) => [at(x), rounded(x)]) };
}

function rooflinePlot(rows, marks) {
  const { roof, seconds } = report.profile;
  const { width, left, right, top, bottom } = CHART;
  const height = 380;
  const [peak, bandwidth] = roof ? [roof.flops_per_second / 1e9, roof.bytes_per_second / 1e9] : [];
  const x = decades(rows.map(intensity).concat(roof ? peak / bandwidth : []), left, width - right);
  const y = decades(rows.map(gigaflops).concat(roof ? peak : []), height - bottom, top);
  const frame = axes(height, x.ticks, y.ticks, "operations per byte");
  frame.append(
    svg(
      "text",
      { class: "middle", transform: `translate(24,${height / 2 - 14}) rotate(-90)` },
      "GFLOP/s",
    ),
  );
  if (roof) {
    const start = Math.max(x.least, y.least / bandwidth);
    const corners = [
      [start, start * bandwidth],
      [peak / bandwidth, peak],
      [x.most, peak],
    ];
    const points = corners.map(([across, up]) => `${x.at(across)},${y.at(up)}`).join(" ");
    frame.append(svg("polyline", { class: "roof", points }));
  }
  const circles = [];
  for (const row of rows) {
    const kernel = kernelsByName.get(row.name);
    const share = row.seconds / seconds;
    const [cx, cy, r] = [x.at(intensity(row)), y.at(gigaflops(row)), 4 + 14 * Math.sqrt(share)];
    const about = `${row.name}: ${row.op}\n${duration(row.seconds)}, ${rounded(gigaflops(row))} GFLOP/s`;
    const attributes = {
      class: `point ${family(kernel?.calls[0])}`,
      cx,
      cy,
      r,
      onclick: () => select({ kernel }),
    };
    marks.push({ element: svg("circle", attributes, svg("title", {}, about)), row });
    frame.append(marks.at(-1).element);
    circles.push({ cx, cy, r, name: row.name, share });
  }
  const taken = circles.map(({ cx, cy, r }) => ({ x: cx, y: cy, across: r, up: r }));
  if (roof) taken.push({ x: width, y: y.at(peak), across: width - x.at(peak / bandwidth), up: 1 });
  for (const { cx, cy, r, name } of circles.filter((circle) => circle.share > 0.02)) {
    const [across, up] = [3.4 * name.length, 7];
    const [aside, away] = [r + across + 3, r + up + 3];
    const spots = [
      [0, away],
      [aside, 0],
      [-aside, 0],
      [0, -away],
    ];
    const boxes = spots.map(([dx, dy]) => ({ x: cx + dx, y: cy + dy, across, up }));
    const box = boxes.find((a) => a.x + across < width && !taken.some((b) => overlap(a, b)));
    if (!box) continue;
    taken.push(box);
    frame.append(svg("text", { class: "inside middle", x: box.x, y: box.y + 4 }, name));
  }
  return frame;
}

function profileView(panel) {
  const { profile } = report;
  if (typeof profile === "string") {
    put(panel, empty(profile));
    return {};
  }
  const { roof, seconds } = profile;
  const marks = [];
  const rows = profile.rows.map((row) => {
    const kernel = kernelsByName.get(row.name);
    const bar = html("span", { class: "bar" });
    bar.style.width = `${(60 * row.seconds) / seconds}px`;
    const rate = (amount) => (row.seconds ? rounded(amount / row.seconds / 1e9) : "");
    const cells = [
      [swatch(kernel?.calls[0]), row.name],
      row.places.map(placeName),
      duration(row.seconds),
      [bar, percent(row.seconds / seconds)],
      whole(row.calls),
      rate(row.flops),
      rate(row.bytes),
      row.roofline === null ? "" : `${Math.round(100 * row.roofline)}%`,
      row.op,
    ];
    return { cells, row, choose: () => select({ kernel }) };
  });
  const numbers = ["Time", "Share", "Calls", "GFLOP/s", "GB/s", "Of roof"].map((text) => [
    text,
    "right",
  ]);
  const plotted = profile.rows.filter((row) => row.flops > 0 && row.bytes > 0 && row.seconds > 0);
  const rest = Math.max(seconds - profile.rows.reduce((sum, row) => sum + row.seconds, 0), 0);
  const limits = roof && [
    [
      `${rounded(roof.flops_per_second / 1e9)} GFLOP/s`,
      `float32 peak on ${counted(roof.threads, "thread")}`,
    ],
    [`${rounded(roof.bytes_per_second / 1e9)} GB/s`, "from memory"],
  ];
  const note = roof
    ? "A larger circle took more time. A kernel whose data is in a cache can lie above the slope."
    : "A larger circle took more time. The roofline of this device is unknown.";
  const page = html(
    "div",
    { class: "scroller" },
    figures([
      [duration(seconds), `one call of ${report.profiled.name}`],
      [duration(rest), "host, copies and tiny kernels"],
      ...(limits ?? []),
    ]),
    plotted.length > 0 && [
      html("h3", {}, "Roofline"),
      rooflinePlot(plotted, marks),
      html("p", {}, muted(note)),
    ],
    rows.length
      ? table([["Kernel"], ["Source"], ...numbers, ["Work", "wide"]], rows)
      : empty("Every kernel is too small to be timed by itself."),
  );
  put(panel, page);

  function update() {
    const isChosen = (row) => row.nodes.some((node) => selection.nodes.includes(node));
    for (const { element, row } of [...marks, ...rows])
      element?.classList.toggle("chosen", isChosen(row));
  }

  return { update, focus: () => rows[0]?.element.focus({ preventScroll: true }) };
}
