//! Gives one notice, in a process of its own: nothing waits for a server that stalls, and an agent
//! that is killed takes no notice with it.

mod command;
mod webhook;

use labq_core::notification::Recipient;
use labq_engine::notification::{MailJobs, Message, NotifyRequest};
use labq_store::ports::Commit;
use std::io::{self, Write};
use std::process::{Child, Stdio};
use std::thread::{self, ScopedJoinHandle};

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::notification::Notification;
use labq_store::notifications::{Delivery, NotificationRecord};
use labq_store::{Result, files};

use crate::environment::Environment;
use crate::sys;

/// A shorter one would match by chance.
const LEAST_SECRET: usize = 6;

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

/// Does the errand on its standard input, unless another herald has.
pub fn serve() -> Result<()> {
    sys::close_inherited_files();
    // It fails only for a process that leads its own group, as when started by hand.
    let _ = rustix::process::setsid();
    let NotifyRequest { mut message, receipt, is_claimed } =
        serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    // A disk that takes no receipt may be the very news.
    if is_claimed || !matches!(files::real_fs().create_once(&receipt), Ok(Commit::Lost)) {
        hide_secrets(&mut message, Environment::own());
        let (at, title) = (Timestamp::now(), message.notification.title());
        let deliveries = deliver(&message, &Environment::own());
        files::real_fs().replace_json(&receipt, &NotificationRecord { at, title, deliveries })?;
    }
    Ok(())
}

/// A cause quotes the program's last line, and the notice leaves the machine.
fn hide_secrets(message: &mut Message, environment: Environment) {
    let mut secrets = environment.private_values(&message.secrets);
    // One may be a part of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets.iter().filter(|secret| secret.len() >= LEAST_SECRET) {
        for failure in &mut message.notification.failures {
            failure.cause = failure.cause.replace(secret, "(hidden)");
        }
    }
}

/// By all means at once, so that one that stalls holds up no other.
pub fn deliver(message: &Message, environment: &Environment) -> Vec<Delivery> {
    let Message { notify, notification, url, mail_jobs, .. } = message;
    let mut environment = environment.clone();
    notify.webhook.iter().for_each(|name| environment.remove(name));
    let environment = &environment;
    thread::scope(|scope| {
        let command = notify
            .command
            .as_ref()
            .map(|text| ("command", scope.spawn(move || command::run(text, message, environment))));
        let webhook = notify.webhook.as_ref().map(|name| {
            let post = move || {
                let url = url.as_ref().ok_or_else(|| webhook::lacking(name))?;
                webhook::post(
                    url,
                    &notification.for_chat().to_string(),
                    notify.timeout,
                    environment,
                )
            };
            ("webhook", scope.spawn(post))
        });
        let mail = notify.mail.as_ref().zip(mail_jobs.as_ref()).map(|(to, jobs)| {
            ("mail", scope.spawn(move || mail(jobs, to, notification, environment)))
        });
        [command, webhook, mail].into_iter().flatten().map(await_delivery).collect()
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
    crate::slurm::with(environment.clone()).mail(jobs, &notification.for_job_name(), address)
}

fn await_delivery((by, task): (&str, ScopedJoinHandle<'_, Result<(), UserError>>)) -> Delivery {
    let outcome =
        task.join().unwrap_or_else(|_| Err(UserError::new("labq crashed", "please report that")));
    let problem = outcome.err().map(|UserError { message, help }| format!("{message}; {help}"));
    Delivery { by: by.to_owned(), problem }
}
