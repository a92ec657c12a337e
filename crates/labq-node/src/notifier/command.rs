//! Sends a notification through the user's own command. The details reach the command as data, and
//! never in its text.

use std::io;

use labq_core::UserError;
use labq_core::run::State;
use labq_core::text::printable;
use labq_engine::notification::Message;
use serde_json::json;

use crate::environment::Environment;
use crate::subprocess;

/// How much of the command's last line an error quotes.
const MAX_QUOTED_CHARACTERS: usize = 300;

/// Runs the command, with the notification in its variables and as JSON on its standard input.
pub fn run(script: &str, message: &Message, environment: &Environment) -> Result<(), UserError> {
    let Message { notify, notification, url, folder, .. } = message;
    let failed = notification.count(State::Failed) + notification.count(State::Lost);
    let variables = [
        ("LABQ_NOTICE_EVENT", notification.event.name().to_owned()),
        ("LABQ_NOTICE_TITLE", notification.title()),
        ("LABQ_NOTICE_TEXT", notification.text()),
        ("LABQ_NOTICE_PROJECT", notification.project.clone()),
        ("LABQ_NOTICE_RUNS", notification.runs().to_string()),
        ("LABQ_NOTICE_DONE", notification.count(State::Done).to_string()),
        ("LABQ_NOTICE_FAILED", failed.to_string()),
    ];
    let mut input = json!(notification);
    input["text"] = notification.text().into();
    let mut command = environment.command("/bin/sh");
    command.args(["-c", script]).envs(variables);
    if folder.is_dir() {
        command.current_dir(folder);
    }

    let help = "mend `command` in [notify], and try it with `labq notify --test`";
    match subprocess::run_with_stdin(command, format!("{input}\n"), notify.timeout.duration()) {
        Ok((status, _)) if status.success() => Ok(()),
        Ok((status, mut output)) => {
            if let Some(url) = url {
                output = output.replace(url.reveal(), "(the webhook's URL)");
            }
            let last = output.lines().rfind(|line| !line.trim().is_empty());
            let last =
                last.map(|line| line.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>());
            let words = last.map(|line| format!(": {}", printable(&line))).unwrap_or_default();
            Err(UserError::new(format!("it ended with {status}{words}"), help))
        }
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(UserError::new(
            format!("it was stopped after {}", notify.timeout),
            "raise `timeout` in [notify] if it needs longer",
        )),
        Err(error) => Err(UserError::new(format!("it cannot start: {error}"), help)),
    }
}
