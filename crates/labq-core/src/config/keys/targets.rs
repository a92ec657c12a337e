//! The keys of `config.toml`, of which `labq.toml` may have all but `name`.

use super::ValueType::*;
use super::{Key, Section, TEXT_OR_FALSE, TEXTS, key, section};

#[rustfmt::skip]
pub const CONFIG: Section = section("config.toml", "", &[&[
    key("name", Text, "Whose turn your runs count as, and who may cancel them")
        .or("your user name").see("gpus.md#one-account-for-a-whole-lab"),
], SETTINGS]);

#[rustfmt::skip]
pub(super) const SETTINGS: &[Key] = &[
    key("targets", Targets, "Where runs can go, by name. `local` is this machine"),
    key("notify", Table(&NOTIFY), "How you are told that a sweep has ended or failed")
        .see("notifications.md"),
];

#[rustfmt::skip]
pub const LOCAL: Section = section("This machine", "[targets.local]", &[BUDGET, &[
    key("python", Text, "For Python jobs").see("code.md#which-python"),
    key("fast", Text, "The disk for staged data").or("no staging").see("data.md#staging"),
    CACHE_SIZE,
    key("drive", Text, "Where Ludwig's drive is mounted, for `ludwig --local`").see("ludwig.md"),
]]);

#[rustfmt::skip]
const BUDGET: &[Key] = &[
    key("cpus", Whole(1), "The cores that labq may use").or("all that you may use"),
    key("memory", Size, "The memory that runs may set aside")
        .or("all that is installed, or the container's limit"),
    key("slots", Whole(1), "The most runs at once, over all projects"),
    key("max_full", Percent, "No run starts on a disk that is fuller").or("90")
        .see("machine.md#a-full-disk"),
    key("ample_space", Size, "With this much left, `max_full` does not count").or("`\"20G\"`"),
];

const CACHE_SIZE: Key =
    key("cache_size", Size, "How much of `fast` staged data may take").or("half of that disk");

#[rustfmt::skip]
pub const LAB: Section = Section { required: Some("hosts"), ..section(
    "Lab machines", "[targets.NAME]", &[&[
    key("hosts", TEXTS, "As for `ssh`: `\"hoff\"` or `\"ludwig@hoff\"`").see("lab.md"),
    key("drive", Text, "A folder that all the hosts share").see("lab.md#where-runs-go"),
    key("local_drive", Text, "Where this machine mounts it; only Ludwig needs that")
        .or("the same path").see("ludwig.md#workers"),
    key("groups", Named(&TEXTS),
        "Names for some of the hosts, as in `{ old = [\"hoff\"] }`, for `--on lab:old`"),
    key("host", Named(&Table(&HOST)), "What differs on each host"),
], ACCESS, DISKS, BUDGET, &[CRON]])};

pub const HOST: Section =
    section("One lab machine", "[targets.NAME.host.HOST]", &[ACCESS, DISKS, BUDGET, &[CRON]]);

const CRON: Key =
    key("cron", Flag, "`false` keeps labq out of your crontab, so runs wait after a reboot")
        .or("`true`")
        .see("lab.md#after-a-reboot");

#[rustfmt::skip]
const ACCESS: &[Key] = &[
    key("activate", Text, "Shell lines that set up the environment there")
        .see("lab.md#the-environment"),
    key("python", Text, "For Python jobs; its folder also comes first on the `PATH`")
        .or("`python3`"),
    key("binary", Text, "A labq for that host: a file here to be sent, or else a path there")
        .or("this one").see("lab.md#labq-on-the-hosts"),
];

#[rustfmt::skip]
const DISKS: &[Key] = &[
    key("work", Text, "The bulk disk: code, data, and results until they are fetched")
        .or("`~/.local/state/labq/projects`"),
    key("fast", Text, "The disk for runs' working copies, and for staged data")
        .or("`work`, and no staging").see("data.md#staging"),
    CACHE_SIZE,
];

#[rustfmt::skip]
pub const CLUSTER: Section = Section { required: Some("slurm"), ..section(
    "A cluster", "[targets.NAME]", &[&[
    key("slurm", Text, "The login host, as for `ssh`, or `\"local\"`").see("slurm.md"),
    key("site", Text, "A built-in profile, which gives defaults for the other keys")
        .see("slurm.md#site-profiles"),
    key("cluster", Text, "Which of the site's clusters, as for `sbatch --clusters`")
        .or("`$SLURM_CLUSTERS`, or that of the login host").see("slurm.md#several-clusters-at-one-site"),
    key("work", Text, "A folder that jobs can write to, such as `\"$SCRATCH\"`")
        .or("in your home there"),
    key("fast", Text, "The nodes' own disk, for staged data").or("`$SLURM_TMPDIR`")
        .see("data.md#staging"),
    CACHE_SIZE,
    key("slots", Whole(1), "How many runs of a job go at once").or("all"),
], ACCESS, SBATCH, CLUSTER_LIMITS])};

/// The keys that become options of `sbatch`.
#[rustfmt::skip]
pub const SBATCH: &[Key] = &[
    key("account", Either(&[Text, Number, False]), "As for `sbatch`").or("Slurm's"),
    key("partition", Either(&[Text, Number, False]), "As for `sbatch`").or("Slurm's"),
    key("sbatch", Either(&[Text, List(&Text), Named(&Either(&[Text, Number, Flag]))]),
        "Other options of `sbatch`").see("slurm.md#other-options"),
];

/// The keys that describe a cluster's limits and policies. A site profile has them too.
#[rustfmt::skip]
pub const CLUSTER_LIMITS: &[Key] = &[
    key("internet", Flag, "`false` if jobs have none, which sets W&B offline").or("`true`")
        .see("environments.md#secrets"),
    key("max_time", Time, "The longest job").or("asked of Slurm").see("slurm.md#time"),
    key("min_time", Time, "labq warns of shorter jobs"),
    key("max_jobs", Whole(1), "How many jobs you may have in the queue").or("asked of Slurm")
        .see("slurm.md#more-runs-than-the-cluster-takes"),
    key("max_array", Whole(1), "How many jobs one array may have").or("asked of Slurm"),
    key("whole_nodes", Either(&[Flag, Whole(1)]),
        "`true` if GPU nodes come only whole; a number, if requests for that many GPUs or more do")
        .or("`false`").see("slurm.md#packing"),
    key("gpus", Named(&Table(&GPU)), "The kinds of GPU, by model").or("asked of Slurm"),
    key("gpu_option", Word(&["gres", "gpus", "gpus-per-node"]), "How `sbatch` is asked for GPUs")
        .or("`\"gres\"`"),
    key("cpus_per_gpu", Whole(1), "For jobs that name no `cpus`"),
    key("memory_per_cpu", Size, "For jobs that name no `memory`"),
    key("purge", Text, "Completes the warning \"scratch …\"; `\"\"` if files are kept").or("`\"\"`"),
    key("poll", Time, "The time between two looks at the queue; less just after a submission")
        .or("`\"30s\"`"),
    key("submit_pause", Time, "The time between two calls of `sbatch`"),
];

#[rustfmt::skip]
pub const GPU: Section = section("A cluster's GPUs", "[targets.NAME.gpus.MODEL]", &[&[
    key("per_node", Whole(1), "How many a node has"),
    key("gpu_memory", Size, "The memory of one"),
    key("cpus", Whole(1), "The cores that go with each"),
    key("memory", Size, "The memory that goes with each"),
    key("partition", Text, "Their partition, if they are asked for by that"),
]]);

const TOPIC: super::ValueType = Word(&["end", "failure"]);

#[rustfmt::skip]
pub const NOTIFY: Section = section("Notifications", "[notify]", &[&[
    key("webhook", TEXT_OR_FALSE,
        "A variable with the URL of a chat's webhook, as in `\"$SLACK_WEBHOOK\"`; in `config.toml` also the URL")
        .see("notifications.md#the-webhook"),
    key("command", TEXT_OR_FALSE, "A line for `sh`").see("notifications.md#the-command"),
    key("mail", Either(&[Text, Flag]), "An address for Slurm's mail, or `true` for that of your account")
        .see("notifications.md#slurms-mail"),
    key("on", Either(&[TOPIC, List(&TOPIC)]), "What you are told of").or("both")
        .see("notifications.md#when"),
    key("timeout", Time, "How long the command and the webhook may take").or("`\"20s\"`"),
]]);
