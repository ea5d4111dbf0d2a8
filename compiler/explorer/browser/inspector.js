// The panel beside every view: what is selected, and where it leads.

const MOST_LISTED = 40;

function go(view, chosen) {
  select(chosen);
  showView(view);
}

const placeLink = (place) => link(placeName(place), () => go("source", { place }));
const swatch = (node) => html("span", { class: `swatch ${family(node)}` });

/** The line's text arrives when its document is unpacked. */
function quoted(place) {
  const code = html("code", { class: "quote" });
  part(report.documents[place[0]].part).then((lines) => {
    const line = lines[place[1] - 1];
    put(code, coloured(line.map((text, n) => (n === 1 ? text.trimStart() : text))));
  });
  return code;
}

function section(title, items, show) {
  if (!items.length) return null;
  const rest = items.length - MOST_LISTED;
  const list = html("div", { class: "items" }, items.slice(0, MOST_LISTED).map(show));
  const more = link(`and ${whole(rest)} more`, () => put(list, items.map(show)));
  if (rest > 0) list.append(more);
  return [html("h3", {}, title), list];
}

/** A row of the profile sums all calls from one line, so it cannot tell the time of some of them. */
function timeOf(kernel, calls) {
  const isAsked = (node) => calls.includes(node);
  const rows = kernel.rows.filter((row) => row.nodes.some(isAsked));
  if (!rows.length || !rows.every((row) => row.nodes.every(isAsked))) return null;
  const seconds = rows.reduce((sum, row) => sum + row.seconds, 0);
  return `${duration(seconds)}, ${percent(seconds / report.profile.seconds)}`;
}

function kernelCard(kernel, calls) {
  const others = kernel.calls.length - calls.length;
  const facts = [
    counted(calls.length, "call"),
    others && `${others} more elsewhere`,
    timeOf(kernel, calls),
  ];
  return html(
    "button",
    { class: "card", onclick: () => go("kernels", { kernel }) },
    html("strong", {}, swatch(calls[0]), kernel.name),
    html("span", {}, kernel.summary),
    muted(facts.filter(Boolean).join(" · ")),
  );
}

function sourceLines(nodes) {
  const show = (place) => html("div", { class: "line" }, placeLink(place), quoted(place));
  return section("Source lines", placesOf(nodes), show);
}

function shortcuts() {
  const button = (view, text) =>
    html("button", { class: "action", onclick: () => showView(view) }, text);
  return html(
    "div",
    { class: "actions" },
    button("graph", "In the graph"),
    button("memory", "In memory"),
  );
}

function aboutPlace({ place, nodes }) {
  const loops = report.loops.filter((loop) => loop.places.some((x) => samePlace(x, place)));
  const card = (kernel) =>
    kernelCard(
      kernel,
      nodes.filter((node) => node.kernel === kernel),
    );
  const verdict = (loop) => link(outcome(loop), () => showView("loops"));
  const none =
    "No kernel comes from this line. It computes nothing, its work was folded away, " +
    "or that work is at the lines of the functions that it calls.";
  return [
    html("h2", {}, placeName(place)),
    quoted(place),
    section("Loop", loops, verdict),
    nodes.length
      ? [section("Kernels", kernelsOf(nodes), card), shortcuts()]
      : html("p", {}, muted(none)),
  ];
}

function aboutKernel({ kernel, nodes }) {
  const call = (node) => link(`${node.entry.name}: ${node.type}`, () => go("graph", { node }));
  return [
    html("h2", {}, "Kernel"),
    kernelCard(kernel, nodes),
    shortcuts(),
    sourceLines(nodes),
    section("Calls", nodes, call),
  ];
}

function aboutNode({ node }) {
  const { nodes, edges } = node.entry;
  const linked = (near, far) =>
    edges.filter((x) => nodes[x[near]] === node).map((x) => nodes[x[far]]);
  const neighbour = (other) => link([swatch(other), other.name], () => select({ node: other }));
  const text = (words) => html("code", { class: "quote" }, words);
  return [
    html("h2", {}, node.kernel ? `A call in ${node.entry.name}` : node.name),
    node.kernel && [kernelCard(node.kernel, [node]), shortcuts()],
    section("Type", node.type ? [node.type] : [], text),
    sourceLines([node]),
    section("Reads", linked("to", "from"), neighbour),
    section("Weights", node.weights, text),
    section("Read by", linked("from", "to"), neighbour),
  ];
}

function aboutProgram() {
  const calls = report.kernels.reduce((sum, kernel) => sum + kernel.calls.length, 0);
  const seconds = report.passes.reduce((sum, pass) => sum + (pass.seconds ?? 0), 0);
  return [
    html("h2", {}, "The program"),
    figures([
      [whole(report.kernels.length), "distinct kernels"],
      [whole(calls), "calls of them"],
      [bytes(report.weightBytes), "weights"],
      [duration(seconds), "in passes"],
    ]),
    html("p", {}, muted("Click a source line to find its kernels, or a kernel to find its lines.")),
  ];
}

function drawInspector() {
  const { place, kernel, node } = selection;
  const about = place ? aboutPlace : kernel ? aboutKernel : node ? aboutNode : aboutProgram;
  put(document.getElementById("inspector"), about(selection)).scrollTop = 0;
}
