// The frame around the views. All that the user has chosen is in the address, after its `#`.

/** The server is gone, or is another one. */
class Unheard extends Error {}

let redraw = () => {};

const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (place) =>
  `#${new URLSearchParams(Object.entries(place).filter(([, v]) => v != null))}`;

/** Changes a choice within a view. The Back button goes from view to view. */
function go(changes) {
  history.replaceState(null, "", address({ ...currentPlace(), ...changes }));
  redraw();
}

/** Writes into the address what a view has chosen by itself, where the user has not chosen. */
function pin(place, choices) {
  const missing = Object.entries(choices).filter(([key]) => place[key] == null);
  if (!missing.length) return;
  history.replaceState(null, "", address(Object.assign(place, Object.fromEntries(missing))));
}

function tally(jobs) {
  const states = ["done", "stopped", "running", "queued", "failed", "cancelled", "blocked", "lost", "unknown"];
  const total = (state) => jobs.reduce((sum, job) => sum + (job.states[state] ?? 0), 0);
  return states.filter(total).map((state) => badge(state, `${thousands(total(state))} ${state}`));
}

/**
 * `source` gives the data: its `overview`, `results`, `curves` and `effects`. `views` turn it into
 * elements, and `tabs` name some of them.
 */
function start(source, views, tabs) {
  let latest = 0;
  let drawn;
  // The ticks and the order of the results outlast a look at another tab.
  const tabPlaces = {};
  const tab =
    (view) =>
    ([name, title]) =>
      h(
        "a",
        {
          href: address({ ...tabPlaces[name], view: name }),
          "aria-current": name === view && "page",
        },
        title,
      );

  redraw = async () => {
    const [turn, place, { overview }] = [++latest, currentPlace(), source];
    const view = Object.hasOwn(views, place.view) ? place.view : "results";
    if (view === "results") tabPlaces.results = place;
    const content =
      overview.edition === 0
        ? nothing("Reading the runs…")
        : await views[view](source, overview, place).catch((error) =>
            // Without its server, the page keeps what it has, and says so.
            error instanceof Unheard ? null : nothing(error.message),
          );
    if (turn !== latest) return;
    document.title = `${overview.title} · labq`;
    const root = document.getElementById("app");
    if (!root.firstChild) root.append(h("header.top", {}), h("div.notices", {}), h("main", {}));
    const [top, notices, main] = root.children;
    show(
      top,
      h("h1", {}, h("span.brand", {}, "labq"), overview.title),
      h("nav", {}, Object.entries(tabs).map(tab(view === "run" ? "runs" : view))),
      h("div.tally", {}, tally(overview.jobs), source.status()),
    );
    show(
      notices,
      source.notices().map((text) => h("p.notice", { role: "status" }, prose(text))),
    );
    if (!content) return;
    const subject = `${view} ${place.id}`;
    const isNew = subject !== drawn;
    drawn = subject;
    if (isNew) main.replaceChildren();
    show(main, content);
    // The list that led to a run may have been scrolled far down.
    if (isNew && view === "run") scrollTo(0, 0);
  };
  addEventListener("hashchange", () => redraw());
  addEventListener("resize", () => redraw());
  return redraw();
}
