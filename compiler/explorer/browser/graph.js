// The fused kernels of an entry point, and the tensors between them.

const NODE = { width: 176, height: 44 };
const FAMILIES = { product: "product", attention: "attention", reduce: "reduction", map: "other" };

function legend() {
  const item = ([style, name]) =>
    html("span", {}, html("span", { class: `swatch ${style}` }), name);
  return html("div", { class: "legend" }, Object.entries(FAMILIES).map(item));
}

/** Upright through each row of nodes, and curved between the rows. */
function edgePath(points) {
  const half = NODE.height / 2;
  let path = `M${points[0][0]},${points[0][1] + half}`;
  points.slice(1).forEach(([x, y], n) => {
    const [fromX, fromY] = points[n];
    const middle = (fromY + y) / 2;
    path += `C${fromX},${middle} ${x},${middle} ${x},${y - half - 5}`;
    if (n < points.length - 2) path += `V${y + half}`;
  });
  return path;
}

/** Names of sizes give way first, since the numbers tell tensors apart. */
function briefType(type, most) {
  if (type.length <= most) return type;
  const brief = type.replace(/(?<=\[|, )[A-Za-z_]\w*(?=[,\]])/g, "?");
  return brief.length <= most ? brief : `${brief.slice(0, most - 1)}…`;
}

function nodeShape(node) {
  const { width, height } = NODE;
  const box = { x: -width / 2, y: -height / 2, width, height, rx: node.kernel ? 6 : height / 2 };
  const type = briefType(node.type, 26);
  return svg(
    "g",
    {
      class: `node ${family(node)} ${node.depth ? "nested" : ""}`,
      transform: `translate(${node.at})`,
      onclick: () => select({ node }),
      ondblclick: () => node.kernel && go("kernels", { kernel: node.kernel }),
    },
    svg("title", {}, [node.name, node.kernel?.summary, node.type].filter(Boolean).join("\n")),
    svg("rect", box),
    svg("text", { class: "name", y: type ? -3 : 4 }, shortened(node.name, 21)),
    svg("text", { class: "shape", y: 13 }, type),
  );
}

function graphView(panel) {
  const canvas = html("div", { class: "canvas", tabindex: 0, "aria-label": "Kernel graph" });
  const heading = html("div", { class: "heading" });
  const entries = new EntryChoice(draw);
  let picture, shapes, wires;
  let scale = 1;

  function draw({ nodes, edges, width, height }) {
    const head = {
      id: "arrow",
      viewBox: "0 0 8 8",
      refX: 3,
      refY: 4,
      markerWidth: 6,
      markerHeight: 6,
    };
    const marker = svg("marker", { ...head, orient: 90 }, svg("path", { d: "M0,0L8,4L0,8z" }));
    wires = edges.map(({ from, to, route }) => {
      const d = edgePath(route ?? [nodes[from].at, nodes[to].at]);
      return svg("path", { class: route ? "edge" : "edge far", d, "marker-end": "url(#arrow)" });
    });
    shapes = nodes.map(nodeShape);
    picture = svg("svg", { viewBox: `0 0 ${width} ${height}` }, marker, wires, shapes);
    put(canvas, picture);
    zoom(Math.min(Math.max(canvas.clientWidth / (width + 40), 0.75), 1));
    const top = nodes.reduce((a, b) => (b.at[1] < a.at[1] ? b : a), nodes[0]);
    canvas.scrollTo(top ? top.at[0] * scale - canvas.clientWidth / 2 : 0, 0);
    const far = edges.filter((edge) => !edge.route).length;
    const facts = [
      counted(nodes.filter((node) => node.kernel).length, "call"),
      nodes.some((node) => node.depth) && "dashed ones are in a loop or branch",
      far && `${counted(far, "long edge")} shown only on selection`,
    ];
    put(heading, muted(facts.filter(Boolean).join(" · ")));
    mark();
  }

  function zoom(next) {
    const [x, y] = [canvas.clientWidth / 2, canvas.clientHeight / 2];
    const [left, top] = [(canvas.scrollLeft + x) / scale, (canvas.scrollTop + y) / scale];
    scale = Math.min(Math.max(next, 0.05), 2);
    picture.setAttribute("width", entries.entry.width * scale);
    picture.setAttribute("height", entries.entry.height * scale);
    canvas.scrollTo(left * scale - x, top * scale - y);
  }

  function mark() {
    const { nodes, edges } = entries.entry;
    const chosen = new Set(selection.nodes);
    nodes.forEach((node, n) => shapes[n].classList.toggle("chosen", chosen.has(node)));
    edges.forEach(({ from, to }, n) => {
      wires[n].classList.toggle("chosen", chosen.has(nodes[from]) || chosen.has(nodes[to]));
    });
    picture.querySelector(".node.chosen")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  canvas.addEventListener("keydown", (event) => {
    const { nodes } = entries.entry;
    const node = nodes[nodes.indexOf(selection.nodes[0]) + arrowStep(event)];
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (arrowStep(event) && node) select({ node });
    else if (event.key === "Enter" && node?.kernel) go("kernels", { kernel: node.kernel });
    else if (factor) zoom(scale * factor);
    else return;
    event.preventDefault();
  });

  const zoomer = (text, title, factor) =>
    html(
      "button",
      { class: "action", title, "aria-label": title, onclick: () => zoom(scale * factor) },
      text,
    );
  const zoomers = [zoomer("−", "Zoom out", 0.8), zoomer("+", "Zoom in", 1.25)];
  put(panel, toolbar(entries.element, heading, legend(), zoomers), canvas);

  function update() {
    entries.follow();
    mark();
  }

  return { update, focus: () => canvas.focus() };
}
