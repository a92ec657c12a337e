//! Sends one notification, in a process of its own: nothing waits for a server that stalls, and no
//! notification is lost when an agent is killed.

mod chat;
mod command;
mod webhook;

use std::io::{self, Write};
use std::process::{Child, Stdio};
use std::thread::{self, ScopedJoinHandle};

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::notification::Notification;
use labq_core::notify_settings::Recipient;
use labq_engine::notification::{MailJobs, Message, NotifyRequest};
use labq_store::notifications::{Delivery, NotificationRecord};
use labq_store::ports::Commit;
use labq_store::{Result, files};

use crate::environment::Environment;
use crate::{slurm, sys};

/// The length of the shortest secret that is hidden. A shorter one would match by chance.
const MIN_SECRET_LENGTH: usize = 6;

/// Starts a notifier, and does not wait for it.
pub(crate) fn spawn(request: &NotifyRequest, environment: &Environment) -> io::Result<Child> {
    let mut command = environment.command(sys::own_binary()?);
    command.arg("herald").current_dir("/").stdin(Stdio::piped());
    // On a login node its output would keep the client's channel open.
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(&serde_json::to_vec(request)?)?;
    }
    Ok(child)
}

/// Sends the notification that is requested on standard input, unless another notifier has claimed
/// it.
pub fn serve() -> Result<()> {
    sys::close_inherited_files();
    // `setsid` fails only for a process that leads its own group, as when started by hand.
    let _ = rustix::process::setsid();
    let NotifyRequest { mut message, receipt, is_claimed } =
        serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    // It is sent even if the receipt cannot be written: the disk's fault may be what it reports.
    if is_claimed || !matches!(files::real_fs().create_once(&receipt), Ok(Commit::Lost)) {
        hide_secrets(&mut message, Environment::own());
        let at = Timestamp::now();
        let title = message.notification.title();
        let deliveries = deliver(&message, &Environment::own());
        files::real_fs().replace_json(&receipt, &NotificationRecord { at, title, deliveries })?;
    }
    Ok(())
}

/// Hides secrets in the causes of failures. A cause quotes the program's last line, and the
/// notification leaves the machine.
fn hide_secrets(message: &mut Message, environment: Environment) {
    let mut secrets = environment.private_values(&message.secrets);
    // The longest go first, since one secret may be a part of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets.iter().filter(|secret| secret.len() >= MIN_SECRET_LENGTH) {
        for failure in &mut message.notification.failures {
            failure.cause = failure.cause.replace(secret, "(hidden)");
        }
    }
}

/// Sends a message by command, webhook and mail in parallel, so that one that stalls holds up no
/// other.
pub fn deliver(message: &Message, environment: &Environment) -> Vec<Delivery> {
    let Message { notify, notification, url, mail_jobs, .. } = message;
    let mut environment = environment.clone();
    if let Some(name) = &notify.webhook {
        environment.remove(name);
    }
    let environment = &environment;
    thread::scope(|scope| {
        let mut tasks = Vec::new();
        if let Some(script) = &notify.command {
            let run = move || command::run(script, message, environment);
            tasks.push(("command", scope.spawn(run)));
        }
        if let Some(name) = &notify.webhook {
            let post = move || {
                let url = url.as_ref().ok_or_else(|| webhook::missing_url_error(name))?;
                webhook::post(
                    url,
                    &chat::body(url, &notification.text()).to_string(),
                    notify.timeout,
                    environment,
                )
            };
            tasks.push(("webhook", scope.spawn(post)));
        }
        if let (Some(to), Some(jobs)) = (&notify.mail, mail_jobs) {
            tasks.push(("mail", scope.spawn(move || mail(jobs, to, notification, environment))));
        }
        tasks.into_iter().map(await_delivery).collect()
    })
}

fn mail(
    jobs: &MailJobs,
    to: &Recipient,
    notification: &Notification,
    environment: &Environment,
) -> Result<(), UserError> {
    let address = match to {
        Recipient::Account => None,
        Recipient::Address(address) => Some(address.as_str()),
    };
    slurm::with(environment.clone()).on_cluster(jobs.cluster.as_deref()).mail(
        jobs,
        &notification.for_job_name(),
        address,
    )
}

fn await_delivery((by, task): (&str, ScopedJoinHandle<'_, Result<(), UserError>>)) -> Delivery {
    let outcome =
        task.join().unwrap_or_else(|_| Err(UserError::new("labq crashed", "please report that")));
    let problem = outcome.err().map(|UserError { message, help }| format!("{message}; {help}"));
    Delivery { by: by.to_owned(), problem }
}
