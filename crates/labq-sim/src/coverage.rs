//! What schedules have reached: the faults that struck, and the engine's ways out of them.

use std::collections::BTreeMap;

macro_rules! counters {
    ($($name:ident,)*) => {
        /// A fault, or something that the engine does because of one.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Counter { $($name,)* }

        const ALL: &[Counter] = &[$(Counter::$name,)*];
    };
}

counters! {
    ClientCrash,
    AgentCrash,
    SupervisorCrash,
    RelayCrash,
    WorkerCrash,
    LaptopPowerCut,
    HostPowerCut,
    NodePowerCut,
    UnflushedNameLost,
    UnflushedContentLost,
    Partition,
    RequestLate,
    ReplyLost,
    StaleName,
    StaleContent,
    RenameMisreported,
    ClockJump,
    Stall,
    ProgramFailure,
    BadHost,
    OutOfMemory,
    Preemption,
    TimeLimit,
    ForeignScancel,
    AccountingLagged,
    SqueueFailed,
    SbatchAnswerLost,

    NumberTaken,
    Resubmitted,
    InDoubt,
    StrayEnded,
    NeverBegan,
    Retried,
    Resumed,
    Blocked,
    ChildStarted,
    CancelledWhileRunning,
    PublishedByRecovery,
    RunMoved,
    Abandoned,
    RecoveryDecided,
    SparesCancelled,
    StepsFolded,
    ConfigSwept,
    FilesLeftOnHost,
    Revised,
    StartedRevised,
    RetryMoved,
    Escalated,
    GivenUp,
    NodeExcluded,
    StoppedBySearch,
    DrawKept,
    ObservationPassedOn,
    StartedAtBoot,
}

/// How often each fault and each recovery has happened.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Coverage {
    /// The calls of ports.
    pub steps: u64,
    counts: BTreeMap<Counter, u64>,
}

impl Coverage {
    pub(crate) fn count(&mut self, counter: Counter) {
        *self.counts.entry(counter).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.steps += other.steps;
        for (&counter, count) in &other.counts {
            *self.counts.entry(counter).or_default() += count;
        }
    }

    /// Each counter by name, also those that are zero.
    pub fn counts(&self) -> impl Iterator<Item = (String, u64)> {
        ALL.iter().map(|it| (format!("{it:?}"), self.counts.get(it).copied().unwrap_or(0)))
    }
}
