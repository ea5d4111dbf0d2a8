// Each kernel: its assembly, and the IR that it came from.

function kernelsView(panel) {
  const host = {
    name: "host function",
    summary: "control flow, checks and launches",
    part: report.hostPart,
  };
  const listing = new Listing("Code");
  const heading = html("div", { class: "heading" });
  const notice = html("p", { class: "notice" });
  let current;
  let form = "assembly";

  const items = report.kernels.map((kernel) => ({
    value: kernel,
    title: kernel.summary,
    label: [
      html("span", {}, swatch(kernel.calls[0]), kernel.name),
      html("small", {}, `×${kernel.calls.length}`),
    ],
  }));
  const choose = (kernel) => (kernel === host ? show(host, form) : select({ kernel }));
  const kernels = new Choice(
    "sidebar",
    "Kernel",
    [...items, { value: host, label: host.name }],
    choose,
  );
  const choices = [
    ["assembly", "Assembly"],
    ["linalg", "linalg"],
    ["tc", "Fused ops"],
  ];
  const labelled = choices.map(([value, label]) => ({ value, label }));
  const forms = new Choice("segments", "Form", labelled, (chosen) => show(current, chosen));
  const bar = toolbar(heading, forms.element, listing.finder);
  put(
    panel,
    html("div", { class: "split" }, kernels.element, html("div", {}, bar, notice, listing.element)),
  );

  async function show(kernel, wanted) {
    [current, form] = [kernel, wanted];
    kernels.mark(kernel);
    const listings = await part(kernel.part);
    if (kernel !== current || wanted !== form) return;
    const isInlined = form === "assembly" && kernel !== host && !listings.assembly.length;
    const lines = isInlined
      ? (await part(host.part)).assembly
      : (listings[form] ?? listings.assembly);
    if (kernel !== current || wanted !== form) return;
    const fate = report.isGpu
      ? "runs on the host"
      : "is small, and LLVM inlined it into the host function";
    put(notice, `This kernel ${fate}, whose code this is.`).hidden = !isInlined;
    forms.mark(form);
    forms.element.hidden = kernel === host;
    put(
      heading,
      html("strong", {}, kernel.name),
      muted(`${kernel.summary} · ${counted(lines.length, "line")}`),
    );
    listing.show(numbered(lines));
    const texts = lines.map(plainText);
    texts.forEach((text, n) => (listing.rows[n].isStop = text.includes("Inner Loop Header")));
    // A function's constants come before its label.
    listing.element.scrollTop =
      Math.max(
        texts.findIndex((text) => /^\w\S*:/.test(text)),
        0,
      ) * ROW_HEIGHT;
  }

  function update() {
    const chosen = kernelsOf(selection.nodes);
    const kernel = chosen.includes(current)
      ? current
      : (chosen[0] ?? current ?? report.kernels[0] ?? host);
    return kernel === current || show(kernel, form);
  }

  return { update, listing, focus: () => kernels.buttons.get(current).focus() };
}
