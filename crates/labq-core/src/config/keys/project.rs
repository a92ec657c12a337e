//! The keys that only `labq.toml` has.

use super::ValueType::{self, *};
use super::{Key, SBATCH, SETTINGS, Section, TEXT_OR_FALSE, TEXTS, key, section};
use crate::resume::WARNING_SIGNALS;

const WORD: ValueType = Either(&[Text, Number]);
const WORDS: ValueType = List(&Either(&[Text, Number, Flag]));
const TEXTS_OR_FALSE: ValueType = Either(&[Text, List(&Text), False]);
const PARAMS: ValueType = Named(&Any);
const COLUMNS: ValueType = Named(&List(&Any));

#[rustfmt::skip]
pub const PROJECT: Section = section("labq.toml", "", &[&[
    key("jobs", Named(&Table(&JOB)), "The jobs, by name").see("jobs.md"),
    key("data", Named(&Table(&DATA)), "Data sets, which commands name as `{data.NAME}`")
        .see("data.md"),
    key("env", Table(&ENV), "What all jobs need").see("environments.md"),
    key("snapshot", Table(&SNAPSHOT), "The copy of the code that runs get")
        .see("code.md#what-is-copied"),
], SETTINGS]);

pub const JOB: Section =
    section("A job", "[jobs.NAME]", &[DEFINING, RUNS, NEEDS, SBATCH, RESUMING, FILES, EXECUTION]);

/// The keys that define a job's program and grid. In a Ludwig project, `params.py` replaces them.
#[rustfmt::skip]
pub const DEFINING: &[Key] = &[
    key("command", Either(&[Text, WORDS]),
        "A script for bash (`sh` where there is none), or arguments for no shell")
        .see("jobs.md#placeholders"),
    key("python", Text, "`\"package.module:function\"`, instead of `command`")
        .see("jobs.md#python-jobs"),
    key("defaults", PARAMS, "Parameters that do not vary"),
    key("grid", Named(&Either(&[List(&Any), Range])),
        "For each parameter a list, or a range such as `\"1..9\"` with both ends included")
        .see("jobs.md#grids"),
    key("zip", Either(&[COLUMNS, List(&COLUMNS)]),
        "Lists that vary together; a list of such tables gives several groups")
        .see("jobs.md#grids"),
    key("configs", List(&PARAMS), "Whole configurations").see("jobs.md#grids"),
    key("space", Named(&Either(&[List(&Any), Table(&RANGE)])),
        "Instead of a grid: for each parameter a list or a range, from which `search` draws")
        .see("search.md#the-space"),
    key("search", Table(&SEARCH), "How the space is searched").see("search.md"),
    key("exclude", List(&PARAMS), "A configuration that has all the values of one of these tables is left out")
        .see("jobs.md#grids"),
    key("from", Either(&[Text, Table(&FROM)]),
        "A job for each of whose runs, or winners, this one has runs of its own")
        .see("pipelines.md"),
];

#[rustfmt::skip]
pub const FROM: Section = Section { required: Some("job"), ..section("The winners of a job", "[jobs.NAME.from]", &[&[
    key("job", Text, "The earlier job"),
    key("best", Whole(1), "How many of its best configurations to take")
        .or("every run").see("pipelines.md#the-winners"),
    key("metric", Text, "The metric that ranks them")
        .or("the one that it searches by, or has a goal for").see("pipelines.md#the-winners"),
]]) };

#[rustfmt::skip]
pub const RANGE: Section = section("A range", "[jobs.NAME.space.PARAMETER]", &[&[
    key("uniform", List(&Number), "Any number between these two"),
    key("log", List(&Number), "The same, with each factor of ten as likely as another"),
    key("int", List(&Number), "A whole number, with both ends included"),
    key("log_int", List(&Number), "The same, on a log scale"),
]]);

#[rustfmt::skip]
pub const SEARCH: Section = section("A search", "[jobs.NAME.search]", &[&[
    key("metric", Text, "The metric whose last value decides").see("metrics.md"),
    key("goal", LooseWord(&["min", "max"]), "Whether lower or higher is better").or("as in `goals`"),
    key("budget", Whole(1), "How many configurations the job should have")
        .see("search.md#the-budget"),
    key("method", LooseWord(&["tpe", "random"]), "How the next configuration is chosen")
        .or("`\"tpe\"`"),
    key("stop_early", Flag, "Runs that fall behind are stopped").or("`false`")
        .see("search.md#stopping-early"),
    key("stop_after", Whole(1), "How many values of the metric a run reports before it can be stopped")
        .or("by the length of a finished run").see("search.md#stopping-early"),
    key("seed", Whole(0), "Another seed draws other configurations").or("0"),
]]);

#[rustfmt::skip]
const RUNS: &[Key] = &[
    key("reps", Whole(1), "How many runs each configuration should have").or("1"),
    key("earlier", PARAMS, "The values that older runs had for parameters that were added since")
        .see("results.md#adding-a-parameter"),
    key("after", TEXTS, "Jobs that must be done first").see("jobs.md#jobs-in-order"),
    key("retries", Whole(0), "Further attempts after a failure or a timeout").or("0"),
    key("priority", Integer, "Of your own runs, those with a higher one start first").or("0")
        .see("queue.md#priority"),
    key("max_failures", Whole(1), "Once this many runs have failed, the queued ones are cancelled")
        .see("queue.md#giving-up-early"),
    key("stall", Time, "An attempt fails if it prints and writes nothing for this long")
        .see("queue.md#runs-that-hang"),
    key("strict", Flag, "Every step of its command must succeed. With `false`, only the exit code counts")
        .or("`true`").see("jobs.md#when-a-run-is-done"),
    key("target", Text, "Where it runs without `--on`").or("`\"local\"`").see("lab.md"),
];

#[rustfmt::skip]
const NEEDS: &[Key] = &[
    key("time", Either(&[Time, List(&Time)]),
        "The limit of one attempt, or of all the segments of a run that resumes. In a list, the next is for a run that has run out")
        .see("slurm.md#time"),
    key("cpus", Whole(1), "Cores for each run").or("a fair share")
        .see("machine.md#cores-and-memory"),
    key("memory", Either(&[Size, List(&Size)]),
        "Memory to set aside for each run. In a list, the next is for a run that has run out")
        .see("machine.md#cores-and-memory"),
    key("gpus", Either(&[Whole(0), Share]), "GPUs for each run, or its share of one").see("gpus.md"),
    key("gpu_model", Either(&[Text, Number, List(&WORD)]), "Models of which any will do")
        .see("gpus.md"),
    key("gpu_memory", Size, "The least memory of each GPU, as it is sold").see("gpus.md"),
    key("cpus_per_gpu", Whole(1), "Cores for each of a run's GPUs").see("gpus.md"),
    key("nodes", Whole(1), "How many nodes of a cluster each run spans. Cores, memory and GPUs are for each")
        .or("1").see("nodes.md"),
    key("pack", Whole(1), "How many runs share a Slurm job, side by side").see("slurm.md#packing"),
];

/// The keys for resuming. The first is `resume`, and the others require it.
#[rustfmt::skip]
pub const RESUMING: &[Key] = &[
    key("resume", Either(&[Flag, Text, WORDS]),
        "Later attempts go on from what was saved, with the same command or with this one")
        .or("`false`").see("resume.md"),
    key("checkpoint", Text, "The file or folder whose change counts as saving").see("resume.md#when-it-stops"),
    key("signal", LooseWord(&WARNING_SIGNALS), "Warns it that an attempt is about to be stopped")
        .see("resume.md#a-warning-before-the-end"),
    key("signal_lead", Time, "How long before; never more than half of an attempt").or("`\"2m\"`")
        .see("resume.md#a-warning-before-the-end"),
];

#[rustfmt::skip]
const FILES: &[Key] = &[
    key("each", Text, "A pattern of files: in a data set, in the project, or absolute on the target")
        .see("batches.md#which-files"),
    key("batch", Whole(1), "How many of those files a run gets").or("1").see("batches.md"),
    key("fail_on", TEXTS,
        "Regular expressions. A line of the log that matches one is a failure, even at exit code 0"),
    key("allow_partial", Flag, "It may start although the jobs before it have left bad files out")
        .or("`false`").see("batches.md#bad-files"),
    key("stage", TEXTS_OR_FALSE, "The data sets that it reads from the fast disk")
        .or("as they say").see("data.md#staging"),
    key("link", TEXTS, "Paths in the project to link instead of copy")
        .see("code.md#what-is-linked"),
    key("fetch", Either(&[Text, List(&Text), Flag]),
        "Patterns of the files in `saves/` that are downloaded automatically from other machines")
        .or("all").see("lab.md#leaving-files-there"),
    key("metrics", Either(&[Named(&Text), Text, List(&Text)]),
        "Patterns that find metrics in its log").see("metrics.md#metrics-in-the-log"),
    key("metric_files", TEXTS, "Patterns of the JSON, JSON Lines and CSV files in which it writes metrics")
        .see("metrics.md#other-files"),
    key("goals", Named(&LooseWord(&["min", "max"])), "For each metric, whether lower or higher is better")
        .or("known for common names").see("metrics.md#goals"),
];

#[rustfmt::skip]
const EXECUTION: &[Key] = &[
    key("env", Table(&ENV), "What it needs besides, or instead of, the project's `[env]`")
        .see("environments.md"),
    key("setup", Either(&[Text, WORDS]), "A command that prepares each target once")
        .see("environments.md#setup"),
    key("preload", TEXTS, "Python modules to import once, before each run is forked")
        .see("preload.md"),
    key("launch", Word(&["each-node", "once"]), "Where the command of a run that spans nodes starts")
        .or("`\"once\"` if it calls `srun` or `mpirun`").see("nodes.md#a-command-with-its-own-srun-or-mpirun"),
    key("hide_cores", Flag, "Its programs count only their own cores").or("`false`")
        .see("why.md#hiding-cores"),
    key("on", Named(&Table(&JOB_ON_TARGET)), "What differs on each target"),
];

#[rustfmt::skip]
pub const JOB_ON_TARGET: Section = section("A job on one target", "[jobs.NAME.on.TARGET]", &[
    NEEDS, SBATCH, &[key("env", Table(&ENV_ON_TARGET), "What it needs there")],
]);

#[rustfmt::skip]
pub const ENV: Section = section("An environment", "[env], [jobs.NAME.env]", &[
    ACTIVATION, SOURCES, VARIABLES,
    &[key("on", Named(&Table(&ENV_ON_TARGET)), "What differs on each target")],
]);

pub const ENV_ON_TARGET: Section = section(
    "An environment on one target",
    "[env.on.TARGET], [jobs.NAME.env.on.TARGET], [jobs.NAME.on.TARGET.env]",
    &[ACTIVATION, SOURCES, VARIABLES],
);

#[rustfmt::skip]
const ACTIVATION: &[Key] = &[
    key("modules", TEXTS_OR_FALSE, "For Lmod or Environment Modules"),
    key("activate", TEXTS_OR_FALSE,
        "Lines for `bash`, run in the root of the code. The first that fails stops them"),
];

/// The keys that say where packages come from. Each excludes the others.
#[rustfmt::skip]
pub const SOURCES: &[Key] = &[
    key("requirements", TEXT_OR_FALSE,
        "A `requirements.txt`, `pyproject.toml` or `uv.lock` to build from")
        .see("environments.md#built-environments"),
    key("venv", TEXT_OR_FALSE,
        "A virtual environment that is there. Its path may start with `~` or a variable"),
    key("conda", TEXT_OR_FALSE, "The name or the folder of a conda environment that is there"),
    key("container", Either(&[Text, Table(&CONTAINER), False]), "An image to run in")
        .see("environments.md#containers"),
];

#[rustfmt::skip]
const VARIABLES: &[Key] = &[
    key("vars", Named(&Any), "Variables, with placeholders").see("jobs.md#placeholders"),
    key("secrets", TEXTS_OR_FALSE, "The names of variables that are passed on and never recorded")
        .see("environments.md#secrets"),
];

#[rustfmt::skip]
pub const CONTAINER: Section = section("A container", "[env.container]", &[&[
    key("image", Text,
        "A name in a registry, a `.sif` file or sandbox folder, or a `.tar` from `docker save`"),
    key("dockerfile", Text,
        "Instead of `image`: a Dockerfile for Podman or Docker, or a `.def` file for Apptainer"),
    key("engine", LooseWord(&["apptainer", "singularity", "podman", "docker"]), "What runs it")
        .or("the first that is there and suits the image"),
    key("mounts", TEXTS, "More of them, as `PATH`, `PATH:INSIDE` or `PATH:INSIDE:ro`"),
    key("args", TEXTS, "More options for the engine"),
]]);

#[rustfmt::skip]
pub const DATA: Section = section("A data set", "[data.NAME]", &[&[
    key("path", Text,
        "A folder or a file on this machine: relative to the project, absolute, or from `~`")
        .see("data.md#sending"),
    key("on", Named(&Text),
        "Where each target has it already. A path may start with `~` or a variable"),
    key("writable", Flag, "It is a lasting folder on the target, which jobs write to")
        .or("`false`").see("data.md#writable-data"),
    key("rewrite", TEXTS, "Manifests whose paths must follow the data: in the set, or in the project")
        .see("data.md#manifests"),
    key("origin", Text, "Where the data lay when its manifests were made, if that was elsewhere")
        .see("data.md#manifests"),
    key("stage", Flag, "Runs read a copy on the fast disk").or("`false`").see("data.md#staging"),
]]);

#[rustfmt::skip]
pub const SNAPSHOT: Section = section("The snapshot", "[snapshot]", &[&[
    key("max_size", Size, "More code than this is refused").or("500 MB"),
]]);
