//! The inner process of a part, which does for its node what a supervisor does for a run.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use labq_core::UserError;
use labq_core::run::Exit;
use labq_engine::attempt::{Attempt, HostSubmission, fault};
use labq_engine::messages::StartRun;
use labq_store::{Result, files};

use super::messages::{PartEvent, PartOrder};
use crate::channel::Channel;
use crate::private_env::PrivateEnvironments;
use crate::signals::Signals;
use crate::supervisor::execution::Execution;
use crate::supervisor::job_context::JobContext;
use crate::supervisor::monitor::ProcessOutcome;
use crate::supervisor::run_resources::RunResources;
use crate::supervisor::sampler::Sampler;
use crate::supervisor::{Inbox, open_submission};
use crate::{gpu, processes, suspension, sys};

/// Runs one node's program. Its standard input is a socket, and its standard output is its log.
pub fn run_part() -> Result<()> {
    let signals = Signals::install()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut channel = Channel::new(socket.try_clone()?);
    // No command comes before this part has said that it is ready.
    let order: PartOrder = loop {
        if let Some(order) = channel.receive()?.pop() {
            break order;
        }
    };
    let mut inbox = Inbox::of_part(signals, Channel::new(socket));
    let outcome = match run(&order, &channel, &mut inbox) {
        Ok(outcome) => outcome,
        Err(error) => Err(fault(&error)),
    };
    Ok(channel.send(&PartEvent::Ended(outcome))?)
}

fn run(
    order: &PartOrder,
    channel: &Channel,
    inbox: &mut Inbox,
) -> Result<Result<ProcessOutcome, Exit>> {
    suspension::watch()?;
    let myself = processes::myself();
    sys::tag_descendants(processes::tag(&myself));
    let adopts_orphans = sys::adopt_orphans();
    let submission =
        open_submission(&order.store, order.number, &order.token, order.host.as_deref())?;
    let whole = submission.attempt(order.run, order.attempt)?;
    let job = &order.settings.clone().applied_to(whole.job);
    let attempt = &Attempt { job, folder: whole.folder.of_node(order.rank), ..whole };
    check_data(attempt)?;

    let log = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let Some(mut job_context) = JobContext::load(attempt, &order.folders.work, &log, inbox)? else {
        return Ok(Ok(ProcessOutcome::of_stop(inbox)));
    };
    // The supervisor has logged the first node's warning.
    if let (Some(warning), 1..) = (&job_context.resolved_data.warning, order.rank) {
        writeln!(&log, "labq: {warning}")?;
    }
    let visible_gpus = if order.rank > 0 && order.gpus > 0 { gpu::visible() } else { Vec::new() };
    channel.send(&PartEvent::Ready)?;
    let Some(StartRun { cores, gpus, slurm_share, .. }) = inbox.next_start() else {
        return Ok(Ok(ProcessOutcome::of_stop(inbox)));
    };

    let resources = RunResources { cores, gpus, slurm_share, leases: Vec::new() };
    let owns_all_children = adopts_orphans && !job_context.leaves_helper();
    let needs_tag = !owns_all_children || job_context.job_env.built_env.image.is_some();
    let tag = needs_tag.then(|| processes::tag(&myself));
    let mut environments =
        PrivateEnvironments::for_shared_copy(submission.work.join(files::unique_token()));
    let output = inbox.open_log(&log)?;
    let mut sampler = Sampler::new(attempt, &resources, &job_context.resolved_data.locations, tag);
    if order.rank > 0 {
        sampler.watch_gpus(&visible_gpus);
    }
    let mut execution = Execution {
        sampler,
        warning: None,
        attempt,
        resources: &resources,
        folders: &order.folders,
        job_context: &mut job_context,
        log: &log,
        output: &output,
        port: order.port,
        requested_at: suspension::now(),
        supervisor: &myself,
        owns_all_children,
        // A job with `each` does not span nodes.
        inputs_dir: Default::default(),
        after: order.after.clone(),
        environments: &mut environments,
        part: Some(order),
    };
    let outcome = execution.execute_part(inbox);
    execution.sampler.finish();
    // The folder goes with the submission's other working copies, if this fails.
    let _ = files::remove_by_force(environments.folder());
    outcome
}

/// Refuses to start if a data set is not on this node, as when it lies on another node's own disk.
fn check_data(attempt: &Attempt<'_>) -> Result<(), UserError> {
    let HostSubmission { submission, .. } = attempt.host_submission;
    for name in &attempt.job.data {
        if let Some(path) = submission.data.get(name).filter(|path| !path.exists()) {
            return Err(UserError::new(
                format!("it has no {}, which is {{data.{name}}}", path.display()),
                "put the data on a disk that all nodes share",
            ));
        }
    }
    Ok(())
}
