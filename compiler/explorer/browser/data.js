// The report, and what is selected in it.

const packedParts = document.getElementById("parts").children;
const unpackedParts = new Map();

function part(number) {
  if (!unpackedParts.has(number)) {
    const packed = Uint8Array.from(atob(packedParts[number].textContent), (x) => x.charCodeAt(0));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpackedParts.set(number, new Response(stream).json());
  }
  return unpackedParts.get(number);
}

let report;
const kernelsByName = new Map();

async function loadReport() {
  report = await part(packedParts.length - 1);
  for (const source of report.documents) source.calls = new Map();
  for (const kernel of report.kernels) {
    kernelsByName.set(kernel.name, Object.assign(kernel, { calls: [], rows: [] }));
  }
  for (const entry of report.entries) {
    for (const node of entry.nodes) {
      node.entry = entry;
      if (node.kind !== "kernel") continue;
      node.kernel = kernelsByName.get(node.name);
      node.kernel.calls.push(node);
      for (const [number, line] of node.places) {
        const { calls } = report.documents[number];
        if (!calls.has(line)) calls.set(line, []);
        calls.get(line).push(node);
      }
    }
  }
  report.profiled = report.entries.find(({ name }) => name === "main") ?? report.entries[0];
  for (const row of report.profile.rows ?? []) {
    const kernel = kernelsByName.get(row.name);
    const isFromItsLine = (node) =>
      row.places.every((x) => node.places.some((y) => samePlace(x, y)));
    row.nodes = kernel?.calls.filter((x) => x.entry === report.profiled && isFromItsLine(x)) ?? [];
    kernel?.rows.push(row);
  }
}

const callsAt = ([number, line]) => report.documents[number].calls.get(line) ?? [];
const kernelsOf = (nodes) => [...new Set(nodes.map((node) => node.kernel).filter(Boolean))];
const samePlace = (a, b) => a[0] === b[0] && a[1] === b[1];
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);
const placeName = ([number, line]) => `${baseName(report.documents[number].name)}:${line}`;

function placesOf(nodes) {
  const unique = new Map(nodes.flatMap((node) => node.places).map((x) => [String(x), x]));
  return [...unique.values()].sort((a, b) => a[0] - b[0] || a[1] - b[1]);
}

/** The colour that a kernel has in every view. */
function family(node) {
  if (!node?.kernel) return node?.kind ?? "control";
  if (node.name.includes("attention")) return "attention";
  return /^(product|reduce)/.exec(node.kernel.summary)?.[1] ?? "map";
}

/** One of a `place`, a `kernel` or a `node`, with the `nodes` that it stands for. */
let selection = { nodes: [] };

function select({ place, kernel, node }) {
  const nodes = place ? callsAt(place) : kernel ? kernel.calls : node ? [node] : [];
  selection = { place, kernel, node, nodes };
  document.dispatchEvent(new Event("selected"));
}

/** Chooses among the entry points, and follows the selection to another. */
class EntryChoice {
  constructor(onChange) {
    this.onChange = onChange;
    const items = report.entries.map((entry) => ({ value: entry, label: entry.name }));
    this.choice = new Choice("segments", "Entry point", items, (entry) => this.set(entry));
    this.element = this.choice.element;
  }

  set(entry) {
    if (entry === this.entry) return;
    this.entry = entry;
    this.choice.mark(entry);
    this.onChange(entry);
  }

  follow() {
    const entries = selection.nodes.map((node) => node.entry);
    if (!entries.includes(this.entry)) this.set(entries[0] ?? this.entry ?? report.entries[0]);
  }
}
