// The IR after each pass, whole or as a diff.

const CONTEXT_ROWS = 3;

function diffRows(before, after, opcodes) {
  return opcodes.flatMap(([tag, oldStart, oldEnd, newStart, newEnd], position) => {
    const now = after.slice(newStart, newEnd);
    if (tag !== "equal") {
      const removed = (line, n) => ({
        line,
        gutter: [oldStart + n + 1, "", "−"],
        style: "removed",
      });
      const added = (line, n) => ({ line, gutter: ["", newStart + n + 1, "+"], style: "added" });
      const rows = before.slice(oldStart, oldEnd).map(removed).concat(now.map(added));
      rows[0].isStop = true;
      return rows;
    }
    const rows = now.map((line, n) => ({ line, gutter: [oldStart + n + 1, newStart + n + 1, ""] }));
    const first = position === 0 ? 0 : CONTEXT_ROWS;
    const end = rows.length - (position === opcodes.length - 1 ? 0 : CONTEXT_ROWS);
    if (end - first <= CONTEXT_ROWS) return rows;
    const line = ["", `⋯ ${counted(end - first, "unchanged line")}`];
    const fold = { line, gutter: ["", "", ""], style: "fold", hidden: rows.slice(first, end) };
    return [...rows.slice(0, first), fold, ...rows.slice(end)];
  });
}

function passesView(panel) {
  const changing = report.passes.filter((pass) => "part" in pass);
  const listing = new Listing("IR");
  const heading = html("div", { class: "heading" });
  let current = changing[1] ?? changing[0];
  let form = "diff";

  function item(pass) {
    if (!("part" in pass)) {
      return html("div", { class: "idle", title: pass.summary }, pass.name, muted("no change"));
    }
    const plus = html("span", { class: "plus" }, `+${whole(pass.added ?? pass.length)}`);
    const minus = "diff" in pass && html("span", { class: "minus" }, ` −${whole(pass.removed)}`);
    return { value: pass, title: pass.summary, label: [pass.name, html("small", {}, plus, minus)] };
  }

  const items = report.passes.flatMap((pass, n) => {
    const opensStage = pass.stage !== report.passes[n - 1]?.stage;
    return opensStage ? [html("h3", {}, pass.stage), item(pass)] : [item(pass)];
  });
  const passes = new Choice("sidebar", "Pass", items, (pass) => show(pass, form));
  const choices = [
    { value: "diff", label: "Changes" },
    { value: "whole", label: "Whole IR" },
  ];
  const forms = new Choice("segments", "Form", choices, (chosen) => show(current, chosen));
  const bar = toolbar(heading, forms.element, listing.finder);
  put(
    panel,
    html("div", { class: "split" }, passes.element, html("div", {}, bar, listing.element)),
  );

  async function show(pass, wanted) {
    [current, form] = [pass, wanted];
    passes.mark(pass);
    forms.mark(form);
    const earlier = changing[changing.indexOf(pass) - 1];
    const numbers = form === "diff" && earlier ? [pass.part, earlier.part, pass.diff] : [pass.part];
    const [after, before, opcodes] = await Promise.all(numbers.map(part));
    if (pass !== current || wanted !== form) return;
    const facts = [pass.summary, counted(pass.length, "line"), earlier && duration(pass.seconds)];
    put(heading, html("strong", {}, pass.name), muted(facts.filter(Boolean).join(" · ")));
    listing.show(opcodes ? diffRows(before, after, opcodes) : numbered(after));
  }

  return {
    update: () => listing.rows.length || show(current, form),
    listing,
    focus: () => passes.buttons.get(current).focus(),
  };
}
