// The machines, and who holds their GPUs.

async function hostsView() {
  const sections = await ask("hosts");
  const section = (name, title, draw) => {
    const { rows, trouble } = sections[name] ?? {};
    return rows?.map(draw) ?? card(title, null, nothing(trouble ?? "Waiting for an answer…"));
  };
  return h(
    "div.machines",
    {},
    section("local", "This machine", hostCard),
    section("lab", "Lab machines", hostCard),
    section("clusters", "Clusters", clusterCard),
  );
}

function machineCard({ target, name, state, cause }, ...body) {
  return card(
    `${target}:${name}`,
    badge(state === "ok" ? "done" : "failed", state),
    cause && h("p.bad", {}, cause),
    body,
  );
}

function hostCard(host) {
  const gauge = (label, share, text) => [label, [meter(share), text]];
  const used = host.memory - host.memory_free;
  const vitals = [
    host.cores &&
      gauge(
        "Load",
        host.load / host.cores,
        `${host.load?.toFixed(1) ?? "?"} on ${count(host.cores, "core")}`,
      ),
    host.memory_free != null &&
      gauge("Memory", used / host.memory, `${bytes(used)} of ${bytes(host.memory)}`),
    host.disk_free != null && ["Disk", `${bytes(host.disk_free)} free`],
    host.driver && ["Driver", host.driver],
    host.waiting.length > 0 && ["Waiting", host.waiting.join(", ")],
  ];
  const size = (amount) => (amount == null ? "?" : bytes(amount));
  const holder = ({ state, holder }) =>
    state === "free"
      ? badge("done", "free")
      : state === "leased"
        ? holder
        : `${holder ?? "in use"}, outside labq`;
  const columns = [
    { title: "GPU", cell: (gpu) => `${gpu.index}  ${gpu.model}` },
    { title: "Busy", cell: (gpu) => [meter(gpu.utilization / 100), `${gpu.utilization ?? "?"}%`] },
    { title: "Memory", cell: (gpu) => `${size(gpu.memory_used)} of ${size(gpu.memory)}` },
    { title: "Held by", cell: holder },
  ];
  return machineCard(
    host,
    facts(vitals.filter(Boolean)),
    host.gpus.length > 0 && sortedTable(columns, host.gpus, {}),
    host.warnings.map((warning) => h("p.notice", {}, warning)),
  );
}

function clusterCard(cluster) {
  const number = (title, key) => ({ title, kind: "figure", cell: (partition) => partition[key] });
  const gpus = ({ gpus, free_gpus, gpu_models }) =>
    gpus > 0 && `${free_gpus ?? "?"} of ${gpus} free ${gpu_models.join(", ")}`;
  const columns = [
    {
      title: "Partition",
      cell: (partition) => partition.name + (partition.default ? " (default)" : ""),
    },
    { title: "Limit", cell: ({ max_time }) => (max_time == null ? "none" : span(max_time)) },
    number("Nodes", "nodes"),
    number("Idle", "idle_nodes"),
    number("Down", "down_nodes"),
    { title: "GPUs", cell: gpus },
  ];
  const allowed = cluster.max_jobs == null ? "" : `, of ${cluster.max_jobs} allowed`;
  return machineCard(
    cluster,
    cluster.jobs != null && [
      h("p.dim", {}, `Slurm; you have ${count(cluster.jobs, "job")} in the queue${allowed}.`),
      sortedTable(columns, cluster.partitions, {}),
    ],
  );
}
