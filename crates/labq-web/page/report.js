// A report: the results view, over data that is in the file.

const { overview, views, effects } = JSON.parse(document.getElementById("data").textContent);

const isAbout = (question, [job, metric]) => job === question.job && metric === question.metric;

function stored(question) {
  const hasShape = ([, , [by, over]]) => by === question.by && over === question.over;
  const [, , , tables, traces] = views.find((view) => isAbout(question, view) && hasShape(view));
  return { tables, traces };
}

/** The picks are stored in this order: the last value, the best, and one for each chooser. */
const pickOf = ({ at, best, choosers }) => (at ? 2 + choosers.indexOf(at) : Number(best));

start(
  {
    isLive: false,
    overview,
    results: (question) => stored(question).tables[pickOf(question)],
    curves: (question) => stored(question).traces,
    effects: (question) => effects.find((entry) => isAbout(question, entry))[2][pickOf(question)],
    poolings: (job) => job.poolings,
    hasCurve: (question, key) => key in stored(question).traces,
    status: () => h("span.dim", {}, overview.date),
    notices: () => [],
  },
  { results: resultsView },
  {},
);
