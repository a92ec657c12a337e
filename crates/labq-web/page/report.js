// A report: the results view, over data that is in the file.

const { overview, views } = JSON.parse(document.getElementById("data").textContent);

function stored(question) {
  const [, , , tables, traces] = views.find(
    ([job, metric, by]) => job === question.job && metric === question.metric && by === question.by,
  );
  return { tables, traces };
}

start(
  {
    isLive: false,
    overview,
    results: (question) => stored(question).tables[Number(question.best)],
    curves: (question) => stored(question).traces,
    hasCurve: (question, key) => key in stored(question).traces,
    status: () => h("span.dim", {}, overview.date),
    notices: () => [],
  },
  { results: resultsView },
  {},
);
