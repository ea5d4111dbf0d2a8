// The tabs and the keys. A view is built when it is first shown, and only the one in sight is updated.

const VIEWS = new Map(
  Object.entries({
    source: sourceView,
    passes: passesView,
    loops: loopsView,
    graph: graphView,
    kernels: kernelsView,
    memory: memoryView,
    profile: profileView,
  }).map(([name, build]) => [name, { name, build }]),
);
let shown;

async function showView(name) {
  const view = VIEWS.get(name) ?? VIEWS.get("source");
  if (shown && view !== shown) location.hash = view.name;
  shown = view;
  for (const other of VIEWS.values()) {
    other.panel.hidden = other !== view;
    other.tab.setAttribute("aria-selected", other === view);
  }
  view.panel.setAttribute("aria-busy", true);
  view.built ??= view.build(view.panel);
  await view.built.update?.();
  view.panel.setAttribute("aria-busy", false);
  if (view === shown) view.built.focus?.();
}

function pressAnywhere(event) {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const { listing } = shown.built;
  const name = [...VIEWS.keys()][Number(event.key) - 1];
  if (name) showView(name);
  else if (event.key === "Escape") select({});
  else if (listing && event.key === "/") listing.finder.select();
  else if (listing && (event.key === "n" || event.key === "p"))
    listing.jump(event.key === "n" ? 1 : -1);
  else return;
  event.preventDefault();
}

async function start() {
  await loadReport();
  document.title = `${baseName(report.title)} – tensorc explorer`;
  put(document.getElementById("title"), baseName(report.title)).title = report.title;
  put(document.getElementById("target"), report.target);
  for (const view of VIEWS.values()) {
    const label = view.name[0].toUpperCase() + view.name.slice(1);
    view.tab = html("button", { role: "tab", onclick: () => showView(view.name) }, label);
    view.panel = html("section", {
      id: `${view.name}-view`,
      role: "tabpanel",
      "aria-label": label,
    });
    document.getElementById("tabs").append(view.tab);
    document.getElementById("views").append(view.panel);
  }
  document.addEventListener("keydown", pressAnywhere);
  document.addEventListener("selected", () => {
    drawInspector();
    shown.built.update?.();
  });
  addEventListener("hashchange", () => {
    const view = VIEWS.get(location.hash.slice(1)) ?? VIEWS.get("source");
    if (view === shown) return;
    // The address is already that of the view, and setting it would add to the history.
    shown = null;
    showView(view.name);
  });
  drawInspector();
  await showView(location.hash.slice(1));
}

start();
