//! A notice by the user's own command. The facts reach it as data, and never in its text.

use std::io;

use labq_core::UserError;
use labq_core::run::State;
use labq_core::text::printable;
use serde_json::json;

use crate::environment::Environment;
use crate::subprocess;
use labq_engine::notification::Message;

const MOST_CHARACTERS: usize = 300;

pub fn run(script: &str, message: &Message, environment: &Environment) -> Result<(), UserError> {
    let Message { notify, notification: facts, url, folder, .. } = message;
    let failed = facts.count(State::Failed) + facts.count(State::Lost);
    let variables = [
        ("LABQ_NOTICE_EVENT", facts.event.name().to_owned()),
        ("LABQ_NOTICE_TITLE", facts.title()),
        ("LABQ_NOTICE_TEXT", facts.text()),
        ("LABQ_NOTICE_PROJECT", facts.project.clone()),
        ("LABQ_NOTICE_RUNS", facts.runs().to_string()),
        ("LABQ_NOTICE_DONE", facts.count(State::Done).to_string()),
        ("LABQ_NOTICE_FAILED", failed.to_string()),
    ];
    let mut input = json!(facts);
    input["text"] = facts.text().into();
    let mut command = environment.command("/bin/sh");
    command.args(["-c", script]).envs(variables);
    if folder.is_dir() {
        command.current_dir(folder);
    }

    let help = "mend `command` in [notify], and try it with `labq notify --test`";
    match subprocess::feed(command, format!("{input}\n"), notify.timeout.duration()) {
        Ok((status, _)) if status.success() => Ok(()),
        Ok((status, mut said)) => {
            if let Some(url) = url {
                said = said.replace(url.reveal(), "(the webhook's URL)");
            }
            let last = said.lines().rfind(|line| !line.trim().is_empty());
            let last = last.map(|line| line.chars().take(MOST_CHARACTERS).collect::<String>());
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
