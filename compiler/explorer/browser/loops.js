// What tensor evolution found in each loop, and what it did.

function outcome(loop) {
  const folded = loop.verdicts.filter((verdict) => verdict.startsWith("loop folded")).length;
  if (!loop.verdicts.length) return "no remark";
  return folded === loop.verdicts.length ? "folded" : folded ? "partly folded" : "stays";
}

function loopCard(loop) {
  const [place] = loop.places;
  const body = html("pre");
  const unpack = async () =>
    put(
      body,
      (await part(loop.part)).map((x) => [coloured(x), "\n"]),
    );
  return html(
    "article",
    { class: "loop" },
    html(
      "h2",
      {},
      html(
        "span",
        { class: `pill ${outcome(loop) === "folded" ? "good" : "kept"}` },
        outcome(loop),
      ),
      place ? placeLink(place) : loop.where,
      loop.count > 1 && muted(counted(loop.count, "such loop")),
    ),
    place && quoted(place),
    loop.evolution.length > 0 && [
      html("h3", {}, "Evolution"),
      html("pre", {}, loop.evolution.join("\n")),
    ],
    loop.verdicts.length > 0 && html("h3", {}, "What the pass did"),
    loop.verdicts.map((verdict) => html("p", {}, verdict)),
    html("details", { ontoggle: unpack }, html("summary", {}, `The ${loop.kind} loop's IR`), body),
  );
}

function loopsView(panel) {
  const cards = report.loops.map(loopCard);
  const notation =
    "A carry is a value that one trip hands to the next, and k counts the trips. " +
    "rec(a, +, b) starts at a and adds b on each trip.";
  const page = html(
    "div",
    { class: "scroller", tabindex: 0 },
    cards.length ? [html("p", {}, muted(notation)), cards] : empty("The program has no loops."),
    section("Other remarks", report.remarks, (remark) => html("p", {}, remark)),
  );
  put(panel, page);

  function update() {
    const isChosen = (place) => selection.place && samePlace(place, selection.place);
    report.loops.forEach((loop, n) =>
      cards[n].classList.toggle("chosen", loop.places.some(isChosen)),
    );
    page.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  }

  return { update, focus: () => page.focus() };
}
