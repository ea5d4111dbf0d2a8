// The source, with each line's kernels beside it.

function sourceView(panel) {
  const { documents } = report;
  if (!documents.length) {
    put(panel, empty("The program names no source file that can be read on this machine."));
    return {};
  }
  let current;
  const listing = new Listing("Source", {
    onMove: (index) => select({ place: [current, index + 1] }),
    onOpen: () => selection.nodes.length && go("kernels", { kernel: selection.nodes[0].kernel }),
  });
  const items = documents.map(({ name }, value) => ({ value, label: baseName(name), title: name }));
  const files = new Choice("segments", "File", items, open);
  put(panel, toolbar(files.element, listing.finder), listing.element);

  function rowOf(line, n) {
    const kernels = kernelsOf(callsAt([current, n + 1]));
    const names = kernels.slice(0, 3).map((kernel) => [swatch(kernel.calls[0]), kernel.name]);
    const badge = kernels.length ? [names, kernels.length > 3 && ` +${kernels.length - 3}`] : null;
    return { line, gutter: [n + 1], badge, isStop: kernels.length > 0 };
  }

  async function open(number) {
    const lines = await part(documents[number].part);
    current = number;
    files.mark(number);
    listing.show(lines.map(rowOf));
    listing.reveal(
      mark() ??
        Math.max(
          listing.rows.findIndex((row) => row.isStop),
          0,
        ),
    );
  }

  const wanted = () => (selection.place ? [selection.place] : placesOf(selection.nodes));

  /** Gives the first row that it marks. */
  function mark() {
    const marked = new Set(
      wanted()
        .filter((x) => x[0] === current)
        .map((x) => x[1] - 1),
    );
    const [first] = marked;
    listing.rows.forEach((row, n) => {
      row.style = `${row.isStop ? "computes" : ""} ${marked.has(n) ? "chosen" : ""}`;
    });
    if (selection.place) listing.cursor = first ?? -1;
    listing.refresh();
    return first;
  }

  async function update() {
    const numbers = wanted().map((place) => place[0]);
    const opening = Math.max(
      documents.findIndex((source) => source.calls.size),
      0,
    );
    const number = numbers.includes(current) ? current : (numbers[0] ?? current ?? opening);
    if (number !== current) return open(number);
    const first = mark();
    if (first !== undefined) listing.reveal(first);
  }

  return { update, listing, focus: () => listing.element.focus() };
}
