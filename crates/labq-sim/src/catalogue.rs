//! The names of all that is counted: steps, faults, recoveries and planted bugs.

macro_rules! catalogue {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

catalogue! {
    /// What a process is about to do. Before each, others may act and it may crash.
    Step {
        Wake,
        ReadLedger,
        ScanResults,
        FlushEarlierJournals,
        AddToSpool,
        RemoveFromSpool,
        CommitEntry,
        SyncEntry,
        CallAgent,
        AnswerCalls,
        ReadJournals,
        AppendJournal,
        SyncJournal,
        ClaimRun,
        SpawnSupervisor,
        OrderStart,
        EndStrays,
        CreateAttempt,
        WriteRecord,
        StartProgram,
        SaveOutput,
        SyncAttempt,
        RenameResult,
        SyncResult,
        ReportExit,
        Ask,
        Reply,
        MarkAdmitted,
        CommitAmendment,
        SyncAmendment,
        CopyJournal,
        CopyAttempt,
        DeleteOnHost,
        NoteContact,
        OpenCluster,
        ReadBoard,
        CommitEvent,
        Rule,
        Mark,
        RegisterHire,
        Squeue,
        Sbatch,
        Scancel,
    }
}

catalogue! {
    /// A fault, or a path that the product takes because of one.
    Seen {
        ClientCrash,
        AgentCrash,
        SupervisorCrash,
        RelayCrash,
        WorkerCrash,
        LaptopPowerCut,
        HostPowerCut,
        NodePowerCut,
        UnsyncedNameDropped,
        UnsyncedContentDropped,
        Partition,
        RequestLost,
        ReplyLost,
        RequestRepeated,
        ReplyRepeated,
        LateFile,
        ClockJump,
        Stall,
        ProgramFailure,
        Preemption,
        TimeLimit,
        ForeignScancel,
        Requeue,
        JobForgotten,
        AccountingLagged,
        SqueueFailed,
        SbatchAnswerLost,

        NumberTaken,
        Resubmitted,
        NothingToStart,
        InDoubt,
        Restaged,
        VoidSpoolEntry,
        OrphanAdopted,
        JournalCaughtUp,
        StrayEnded,
        NeverBegan,
        Retried,
        Blocked,
        CancelledWhileRunning,
        FoundPublished,
        PublishedByRecovery,
        SuccessDistrusted,
        AmendmentTaken,
        HostBehind,
        Readmitted,
        RunMoved,
        ClaimLost,
        FetchedByStandIn,
        FoundAtHome,
        GivenUpUnheard,
        DeclaredGone,
        LateResult,
        StepTaken,
        TakenOver,
        HireAdopted,
        HiredTwice,
        Rehired,
        SparesDismissed,
        Stillborn,
        StoodDown,
    }
}

catalogue! {
    /// A mistake in the modelled protocol, which the checks must notice.
    Bug {
        /// A client that loses its ledger number takes the next without planning again.
        CommitWithoutReplanning,
        /// The agent orders a start before it records it.
        StartBeforeRecord,
        /// A dead supervisor's attempt is called lost while its program still runs.
        LeaveStrays,
        /// A result is renamed into the tree before its files are flushed.
        PublishUnflushed,
        /// A run on a host that does not answer counts as lost.
        SilenceMeansLost,
        /// A host on a drive takes a run if it sees no claim.
        ClaimByLooking,
        /// A host hands out its journal without flushing it.
        ExcerptUnflushed,
        /// A failed attempt is deleted on its host without having been copied.
        DropFailedAttempts,
        /// Upkeep lists Slurm's queue before it reads the claims.
        ListBeforeReading,
        /// A run is submitted anew while the end of its last try is not yet flushed.
        ResubmitUnflushed,
        /// A host is sent an entry or an amendment that its writer has not yet flushed.
        SendUnflushed,
        /// A host that has lost only its mark of admission counts as having lost the submission.
        NeverReadmit,
        /// The agent loads submissions in the order of their timestamps.
        TrustClock,
        /// A folder that a host does not see at first glance counts as deleted.
        TrustAbsence,
        /// On Slurm, a success is recorded before its files are flushed.
        RecordUnflushed,
        /// A host is told nothing more of a submission that has ended, though it has runs after it.
        ForgetAwaited,
        /// Each upkeep decides for itself whether a dead worker's success counts.
        RuleAlone,
    }
}
