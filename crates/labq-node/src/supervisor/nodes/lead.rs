//! Starts an attempt's parts together, and ends them together.

use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::supervisor::stall::StallWatch;
use labq_core::UserError;
use labq_core::nodes::output::Node;
use labq_core::revision::QueueSettings;
use labq_core::run::{Exit, ExitKind};
use labq_core::text::one_line;
use labq_core::units::Seconds;
use labq_engine::attempt::HostSubmission;
use labq_engine::messages::{SlurmShare, StartRun, SupervisorCommand};
use labq_store::Result;
use labq_store::attempt::Record;

use super::connection::{Connection, News};
use super::messages::{PartEvent, PartOrder};
use super::verdict::{Ending, Weight};
use crate::environment::Environment;
use crate::log_lines::Mark;
use crate::supervisor::execution::Execution;
use crate::supervisor::monitor::{self, GRACE, LINGER, POLL_INTERVAL, ProcessOutcome};
use crate::supervisor::{Inbox, exit_reason};
use crate::{subprocess, suspension};

/// How long a part may take to end its processes and say so.
const STOP_TIMEOUT: Duration = GRACE.saturating_add(Duration::from_secs(10));
/// How long the other parts go on after one has lost a peer, so that the peer can say why it went.
const PEER_TIMEOUT: Duration = Duration::from_secs(15);
/// How long Slurm may take to end the job, once `srun` has heard that a node is down.
const NODE_FAILURE_LAG: Duration = Duration::from_secs(3);
const SCONTROL_TIMEOUT: Duration = Duration::from_secs(60);
const NODE_LIST: &str = "SLURM_JOB_NODELIST";
const JOB_VARIABLES: [&str; 4] =
    [NODE_LIST, "SLURM_NODELIST", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"];

/// Runs the program on each node, and returns the attempt's exit. When this returns, no part is
/// left.
pub fn run_parts(
    execution: &mut Execution<'_>,
    record: &mut Record,
    inbox: &mut Inbox,
) -> Result<Exit> {
    let mark = Mark::at_end(&execution.attempt.folder.log())?;
    let exit = Parts::open(execution).and_then(|mut parts| {
        execution.note_packages(record, inbox);
        parts.watch(execution, record, inbox)?;
        inbox.flush_log()?;
        Ok(parts.exit(execution, record, &mark))
    });
    execution.monitor().end_processes(LINGER, inbox);
    inbox.flush_log()?;
    exit
}

/// The parts of one attempt.
struct Parts {
    share: SlurmShare,
    nodes: Vec<Node>,
    connections: Vec<Connection>,
    news: Receiver<(Node, News)>,
    ready: usize,
    gone: usize,
    has_started: bool,
    /// How the parts have ended, in the order in which that was heard.
    endings: Vec<Ending>,
    /// The attempt's outcome, if it was ended from outside.
    interruption: Option<ProcessOutcome>,
    /// When the parts are to be stopped, because one has failed.
    stop_at: Option<Instant>,
    stopped_at: Option<Instant>,
}

impl Parts {
    /// Has each node get ready.
    fn open(execution: &Execution<'_>) -> Result<Self> {
        let attempt = execution.attempt;
        let Some(share) = execution.resources.slurm_share.clone() else {
            let help = "name a cluster with --on";
            return Err(UserError::new("only on Slurm can a run span nodes", help).into());
        };
        let nodes = allocated_nodes(&share.node, attempt.job.node_count())?;
        let log = Arc::new(Mutex::new(execution.output.try_clone()?));
        let (sender, news) = mpsc::channel();
        let mut connections = Vec::new();
        for node in &nodes {
            fs_err::create_dir_all(attempt.folder.of_node(node.rank).path())?;
            let connection = Connection::open(node, &log, &sender)?;
            connection.send(&order(execution, node.rank))?;
            connections.push(connection);
        }
        Ok(Self {
            share,
            nodes,
            connections,
            news,
            ready: 0,
            gone: 0,
            has_started: false,
            endings: Vec::new(),
            interruption: None,
            stop_at: None,
            stopped_at: None,
        })
    }

    /// Waits until all parts have gone, or have been told to go for long enough.
    fn watch(
        &mut self,
        execution: &Execution<'_>,
        record: &Record,
        inbox: &mut Inbox,
    ) -> Result<()> {
        let run = execution.attempt.index;
        let mut deadline = execution.monitor().deadline();
        let mut began = suspension::now();
        let mut stall = None;
        loop {
            while let Ok((node, news)) = self.news.try_recv() {
                self.hear(&node, news, execution, record);
            }
            if self.gone == self.nodes.len() {
                break;
            } else if let Some(stopped_at) = self.stopped_at {
                if suspension::elapsed(stopped_at) > STOP_TIMEOUT {
                    let silent = self.nodes.iter().filter(|node| !self.has_ended(node));
                    let endings: Vec<Ending> = silent.map(Ending::unanswered).collect();
                    self.endings.extend(endings);
                    break;
                }
            } else if inbox.is_stopping(run) || inbox.is_losing_output() {
                self.interruption = Some(ProcessOutcome::of_stop(inbox));
                self.stop(run)?;
            } else if let Some((_, outcome)) = deadline.take_if(|(left, _)| {
                // Parts that have started keep their own time.
                let slack = if self.has_started { STOP_TIMEOUT } else { Duration::ZERO };
                suspension::elapsed(began) > left.duration().saturating_add(slack)
            }) {
                self.interruption = Some(outcome);
                self.stop(run)?;
            } else if let Some(limit) = stall.as_mut().and_then(StallWatch::exceeded) {
                self.interruption = Some(ProcessOutcome::Silent(limit));
                self.stop(run)?;
            } else if self.stop_at.is_some_and(|at| suspension::now() >= at) {
                self.stop(run)?;
            } else if self.ready == self.nodes.len() && !self.has_started {
                self.start(execution)?;
                (deadline, began) = (execution.monitor().deadline(), suspension::now());
                stall = execution.monitor().stall_watch();
            }
            inbox.wait(Some(POLL_INTERVAL));
        }
        // When Slurm ends the job, a part may be the first to notice.
        if self.endings.iter().any(|ending| ending.exit.kind == ExitKind::Lost) {
            monitor::await_shutdown(inbox, NODE_FAILURE_LAG);
        } else {
            monitor::await_slurm(inbox, !self.has_succeeded());
        }
        if inbox.signals.is_shutting_down() {
            self.interruption = Some(ProcessOutcome::ShutDown);
        }
        Ok(())
    }

    fn hear(&mut self, node: &Node, news: News, execution: &Execution<'_>, record: &Record) {
        let ending = match news {
            News::Event(PartEvent::Ready, _) => {
                self.ready += 1;
                return;
            }
            News::Event(PartEvent::Ended(outcome), output) => {
                Ending::reported(node, outcome, &output, execution.attempt, record)
            }
            News::Gone(complaint) => {
                self.gone += 1;
                if self.has_ended(node) {
                    return;
                }
                Ending::unreported(node, &complaint, self.has_started)
            }
        };
        let delay = match ending.weight {
            // The others may still be saving, and stop at the same limit.
            Weight::Success | Weight::TimeUp => None,
            Weight::LostPeer => Some(PEER_TIMEOUT),
            Weight::Interrupted | Weight::Failed | Weight::Cancelled => Some(Duration::ZERO),
        };
        let stop_at = delay.map(|delay| suspension::now() + delay);
        self.stop_at = self.stop_at.into_iter().chain(stop_at).min();
        self.endings.push(ending);
    }

    fn start(&mut self, execution: &Execution<'_>) -> Result<()> {
        let used = suspension::elapsed(execution.requested_at).as_secs_f64();
        let segment = self.share.segment.map(|left| Seconds((left.0 - used).max(0.0)));
        for (rank, connection) in self.connections.iter().enumerate() {
            connection.send(&SupervisorCommand::Start(StartRun {
                run: execution.attempt.index,
                attempt: attempt_number(execution),
                cores: Vec::new(),
                // Slurm names the GPUs of the other nodes.
                gpus: if rank == 0 { execution.resources.gpus.clone() } else { Vec::new() },
                slurm_share: Some(SlurmShare { segment, ..self.share.clone() }),
                // The part's order has them.
                settings: None,
            }))?;
        }
        self.has_started = true;
        Ok(())
    }

    fn stop(&mut self, run: u32) -> Result<()> {
        self.stopped_at = Some(suspension::now());
        if !self.has_started {
            self.connections.clear();
        }
        for connection in &self.connections {
            connection.send(&SupervisorCommand::Cancel { run })?;
        }
        Ok(())
    }

    fn has_succeeded(&self) -> bool {
        let successes = self.endings.iter().filter(|ending| ending.weight == Weight::Success);
        successes.count() == self.nodes.len()
    }

    fn has_ended(&self, node: &Node) -> bool {
        self.endings.iter().any(|ending| ending.rank == node.rank)
    }

    fn exit(self, execution: &Execution<'_>, record: &Record, mark: &Mark) -> Exit {
        let exit_of = |outcome| exit_reason::from_outcome(outcome, execution.attempt, record, mark);
        if self.has_succeeded() {
            return exit_of(ProcessOutcome::Exited(0));
        }
        let weightiest = self.endings.into_iter().min_by_key(|ending| ending.weight);
        match (self.interruption, weightiest) {
            (Some(outcome), _) => exit_of(outcome),
            (None, Some(ending)) if ending.weight != Weight::Success => ending.exit,
            (None, _) => exit_of(ProcessOutcome::Cancelled),
        }
    }
}

/// Returns the attempt's number within its submission.
fn attempt_number(execution: &Execution<'_>) -> u32 {
    execution.attempt.overall.saturating_sub(execution.attempt.run.earlier_attempts)
}

fn order(execution: &Execution<'_>, rank: u32) -> PartOrder {
    let HostSubmission { store, number, submission, host_setup, .. } =
        execution.attempt.host_submission;
    PartOrder {
        store: store.root().to_owned(),
        number: *number,
        token: submission.token.clone(),
        host: host_setup.as_ref().map(|host_setup| host_setup.name().to_owned()),
        run: execution.attempt.index,
        attempt: attempt_number(execution),
        rank,
        address: execution.place().address.to_owned(),
        port: execution.port,
        master_port: execution.master_port(),
        gpus: execution.attempt.job.gpu.count.unwrap_or(0),
        settings: QueueSettings::of(execution.attempt.job),
        folders: execution.folders.clone(),
        after: execution.after.clone(),
        job_variables: Environment::own().pick(&JOB_VARIABLES),
    }
}

/// Returns the nodes of this Slurm job, with the node that is named `own` first.
fn allocated_nodes(own: &str, count: u32) -> Result<Vec<Node>> {
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["show", "hostnames"]).args(std::env::var_os(NODE_LIST));
    let (listed, complaint) = match subprocess::run_capturing(scontrol, SCONTROL_TIMEOUT) {
        Ok((_, listed, complaint)) => (listed, complaint),
        Err(error) => (String::new(), error.to_string()),
    };
    let others = listed.split_whitespace().filter(|name| *name != own);
    let names = [own].into_iter().chain(others);
    let nodes: Vec<Node> =
        (0..count).zip(names).map(|(rank, name)| Node { rank, name: name.to_owned() }).collect();
    if nodes.len() < count as usize {
        let said = one_line(&format!("{listed} {complaint}"));
        let message = format!("it needs {count} nodes, and `scontrol show hostnames` says: {said}");
        let help = "see that the target's `activate` leaves Slurm's commands and variables alone";
        return Err(UserError::new(message, help).into());
    }
    Ok(nodes)
}
