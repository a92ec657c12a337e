//! What Slurm's reasons for a pending job mean.

/// Each entry has the start of a reason, its meaning and advice. The first that matches counts.
const REASONS: [(&str, &str, &str); 12] = [
    (
        "Resources",
        "it is next in line, and no node has room for it yet",
        "ask for no more than `labq why` shows a finished run to use; a shorter `time` fits gaps",
    ),
    (
        "Priority",
        "jobs of higher priority are ahead of it",
        "a shorter `time` lets it fill a gap before them; `sprio` and `sshare -U` show its rank",
    ),
    ("Dependency", "other Slurm jobs must end first", "`labq status` shows how far those are"),
    ("JobArrayTaskLimit", "no more of these may run at once", "submit with a higher -j"),
    ("JobHeldUser", "it was put on hold", "`scontrol release` with its id lets it start"),
    ("JobHeldAdmin", "an administrator has put it on hold", "ask the site's support"),
    ("BeginTime", "it was requeued, or has a start time", "wait; after a requeue that is minutes"),
    (
        "ReqNodeNotAvail",
        "the nodes that suit it are down, or reserved before it would end",
        "`scontrol show reservation` shows maintenance; choose a `time` that ends before that",
    ),
    (
        "Nodes required",
        "the nodes that suit it are down, or taken by other partitions",
        "`labq hosts` shows the partitions; accept more models in `gpu_model`",
    ),
    (
        "Partition",
        "its partition is closed, or allows no such job",
        "cancel it, and choose another partition or ask for less",
    ),
    (
        "QOS",
        "a limit of its QOS is reached",
        "it starts when other jobs under that limit end, unless it exceeds it alone; `sacctmgr \
         show qos` lists the limits",
    ),
    (
        "Assoc",
        "a limit of your account is reached",
        "it starts when the account's other jobs end, unless it exceeds the limit alone or the \
         allowance is used up; another `account` may have room",
    ),
];

/// The meaning and the advice for a reason that no waiting ends.
pub const HOPELESS: (&str, &str) = (
    "its partition, QOS or account allows no such job",
    "cancel it, and ask for less or choose another partition, QOS or account",
);

/// Returns the meaning and the next step for a reason that `squeue` gives.
pub fn slurm(reason: &str) -> Option<(&'static str, &'static str)> {
    let known = REASONS.iter().find(|(start, ..)| reason.starts_with(start));
    known.map(|&(_, meaning, advice)| (meaning, advice))
}

/// Returns whether the job is pending because other jobs are in the way.
pub fn waits_for_other_jobs(reason: &str) -> bool {
    ["Resources", "Priority", "Nodes required"].iter().any(|start| reason.starts_with(start))
}
