//! Gives one notice, in a process of its own: nothing waits for a server that stalls, and an agent
//! that is killed takes no notice with it.

mod command;
mod mail;
mod webhook;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::thread::{self, ScopedJoinHandle};

use jiff::Timestamp;
use labq_core::UserError;
use labq_core::notification::{Notification, Notify, Url};
use labq_store::notifications::{self, Delivery, NotificationRecord};
use labq_store::{Result, files};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::{log, sys};
pub use mail::MailJobs;

/// A shorter one would match by chance.
const LEAST_SECRET: usize = 6;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    pub notify: Notify,
    pub facts: Notification,
    pub url: Option<Url>,
    /// The variables that are secret whatever they look like.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Where the command starts.
    pub folder: PathBuf,
    /// `None` off a cluster.
    pub carriers: Option<MailJobs>,
}

/// What a herald reads from its standard input, since it holds a secret.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NotifyRequest {
    pub message: Message,
    pub receipt: PathBuf,
    /// Otherwise the herald claims it, so that a sender that is killed first loses nothing.
    pub is_claimed: bool,
}

impl NotifyRequest {
    /// Returns at once. `None` if no herald can be started.
    pub fn send(&self, environment: &Environment) -> Option<Child> {
        let spawn = || -> io::Result<Child> {
            let mut command = environment.command(sys::own_binary()?);
            command.arg("herald").current_dir("/").stdin(Stdio::piped());
            // On a login node it would keep the client's channel open.
            let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            if let Some(mut input) = child.stdin.take() {
                input.write_all(&serde_json::to_vec(self)?)?;
            }
            Ok(child)
        };
        spawn().map_err(|error| log(format_args!("cannot give notice: {error}"))).ok()
    }
}

/// Does the errand on its standard input, unless another herald has.
pub fn serve() -> Result<()> {
    sys::close_inherited_files();
    // It fails only for a process that leads its own group, as when started by hand.
    let _ = rustix::process::setsid();
    let NotifyRequest { mut message, receipt, is_claimed } =
        serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    // A disk that takes no receipt may be the very news.
    if is_claimed || notifications::claim(&receipt).unwrap_or(true) {
        message.hide_secrets(Environment::own());
        let (at, title) = (Timestamp::now(), message.facts.title());
        let deliveries = message.deliver(&Environment::own());
        files::replace_json(&receipt, &NotificationRecord { at, title, deliveries })?;
    }
    Ok(())
}

impl Message {
    /// A cause quotes the program's last line, and the notice leaves the machine.
    fn hide_secrets(&mut self, environment: Environment) {
        let mut secrets = environment.private_values(&self.secrets);
        // One may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets.iter().filter(|secret| secret.len() >= LEAST_SECRET) {
            for failure in &mut self.facts.failures {
                failure.cause = failure.cause.replace(secret, "(hidden)");
            }
        }
    }

    /// By all means at once, so that one that stalls holds up no other.
    pub fn deliver(&self, environment: &Environment) -> Vec<Delivery> {
        let Self { notify, facts, url, carriers, .. } = self;
        let mut environment = environment.clone();
        notify.webhook.iter().for_each(|name| environment.remove(name));
        let environment = &environment;
        thread::scope(|scope| {
            let command = notify.command.as_ref().map(|text| {
                ("command", scope.spawn(move || command::run(text, self, environment)))
            });
            let webhook = notify.webhook.as_ref().map(|name| {
                let post = move || {
                    let url = url.as_ref().ok_or_else(|| webhook::lacking(name))?;
                    webhook::post(url, &facts.for_chat().to_string(), notify.timeout, environment)
                };
                ("webhook", scope.spawn(post))
            });
            let mail = notify.mail.as_ref().zip(carriers.as_ref()).map(|(to, carriers)| {
                ("mail", scope.spawn(move || carriers.send(to, facts, environment)))
            });
            [command, webhook, mail].into_iter().flatten().map(await_delivery).collect()
        })
    }
}

fn await_delivery((by, task): (&str, ScopedJoinHandle<'_, Result<(), UserError>>)) -> Delivery {
    let outcome =
        task.join().unwrap_or_else(|_| Err(UserError::new("labq crashed", "please report that")));
    let problem = outcome.err().map(|UserError { message, help }| format!("{message}; {help}"));
    Delivery { by: by.to_owned(), problem }
}

/// A submission's URL, if these variables have it.
pub fn url_in(environment: &Environment, notify: &Notify) -> Option<Url> {
    Url::new(environment.get(notify.webhook.as_ref()?)?.to_str()?).ok()
}
