//! Sends a notification to a webhook. `curl` knows the machine's certificates and proxy, which a
//! static binary would not.
//!
//! The URL goes to `curl`'s standard input, and its messages are never repeated, since they may
//! name the URL.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use labq_core::UserError;
use labq_core::notify_settings::Url;
use labq_core::units::Seconds;

use crate::environment::Environment;
use crate::subprocess;

/// The pause before each retry.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// The extra time that `curl` gets in which to heed its own time limit.
const MARGIN: Duration = Duration::from_secs(2);
const CHECK_URL: &str = "check the URL, and that the webhook has not been revoked";
const CHECK_NETWORK: &str = "check the URL, and that this machine reaches the internet or has \
                             https_proxy set";

enum WebhookError {
    /// The server has not taken the notification, and may take it next time.
    Transient(UserError),
    /// Another try would fail too, or could post it twice.
    Final(UserError),
}

/// Returns the error for a webhook whose URL is not in this variable.
pub fn missing_url_error(variable: &str) -> UserError {
    UserError::new(
        format!("its URL ({variable}) was not at hand, as after a restart of the agent"),
        "any labq command in the project supplies it while runs are unfinished",
    )
}

/// Posts a JSON body to the URL, and retries after a transient error until `timeout` has passed.
pub fn post(
    url: &Url,
    body: &str,
    timeout: Seconds,
    environment: &Environment,
) -> Result<(), UserError> {
    let deadline = Instant::now() + timeout.duration();
    let mut pauses = RETRY_PAUSES.into_iter();
    let time_left = || deadline.saturating_duration_since(Instant::now());
    loop {
        match try_once(url, body, time_left(), environment) {
            Ok(()) => return Ok(()),
            Err(WebhookError::Final(error)) => return Err(error),
            Err(WebhookError::Transient(error)) => match pauses.next() {
                Some(pause) if pause < time_left() => std::thread::sleep(pause),
                _ => return Err(error),
            },
        }
    }
}

fn try_once(
    url: &Url,
    body: &str,
    time_left: Duration,
    environment: &Environment,
) -> Result<(), WebhookError> {
    let mut curl = environment.command("curl");
    // `--disable` skips ~/.curlrc, which may ask for a trace.
    curl.args(["--disable", "--silent", "--globoff", "--write-out", "\n%{http_code}"]);
    curl.args(["--header", "Content-Type: application/json", "--header", "Expect:"]);
    curl.args(["--max-time", &format!("{:.0}", time_left.as_secs_f64().max(1.0)), "--config", "-"]);
    let config = format!("url = {}\ndata-binary = {}\n", quoted(url.reveal()), quoted(body));
    let (status, output) =
        subprocess::run_with_stdin(curl, config, time_left + MARGIN).map_err(|error| {
            WebhookError::Final(match error.kind() {
                ErrorKind::NotFound => UserError::new(
                    "this machine has no curl",
                    "install it, or send notifications with a `command`",
                ),
                _ => UserError::new(format!("curl: {error}"), CHECK_NETWORK),
            })
        })?;
    let transient = |message| Err(WebhookError::Transient(UserError::new(message, CHECK_NETWORK)));
    let fatal = |message: &str, help| Err(WebhookError::Final(UserError::new(message, help)));
    match status.code() {
        Some(0) => check_response(&output, url),
        Some(5 | 6) => transient("the name of its server or proxy is not known"),
        Some(7) => transient("its server cannot be reached"),
        Some(28) => fatal("its server did not answer in time", CHECK_NETWORK),
        Some(35 | 51 | 60 | 77) => fatal(
            "no trusted connection could be made",
            "check the URL, and this machine's certificates or CURL_CA_BUNDLE",
        ),
        _ => fatal(&format!("curl ended with {status}"), CHECK_URL),
    }
}

/// Checks the server's response, which is its body and then a line with the HTTP status.
fn check_response(output: &str, url: &Url) -> Result<(), WebhookError> {
    let (answer, code) = output.rsplit_once('\n').unwrap_or_default();
    let code: u16 = code.trim().parse().unwrap_or(0);
    // Slack answers with a word like `no_service`. Other servers repeat the URL.
    let is_word = (1..40).contains(&answer.len())
        && answer.chars().all(|c| c.is_ascii_lowercase() || c == '_')
        && !url.reveal().contains(answer);
    let word = if is_word { format!(" ({answer})") } else { String::new() };
    let message = format!("its server answered {code}{word}");
    match code {
        200..300 => Ok(()),
        429 | 500.. => Err(WebhookError::Transient(UserError::new(message, "try again later"))),
        _ => Err(WebhookError::Final(UserError::new(message, CHECK_URL))),
    }
}

/// Quotes a value for `curl`'s configuration. Neither a URL nor JSON has a line break.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
