//! How a command can end, and the one place that picks exit codes.

use std::io;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use labq_core::UserError;
use labq_core::config::ConfigError;

use crate::ui;

pub type Result<T, E = CliError> = std::result::Result<T, E>;

/// How a command ended, if it was not with an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// A run did not finish well.
    Unsuccessful,
    Interrupted,
    /// The exit code of a command that labq ran for the user.
    Passed(u8),
}

impl From<ExitStatus> for Outcome {
    fn from(status: ExitStatus) -> Self {
        status.code().and_then(|code| code.try_into().ok()).map_or(Self::Unsuccessful, Self::Passed)
    }
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        Self::from(match outcome {
            Outcome::Success => 0,
            Outcome::Unsuccessful => 1,
            Outcome::Interrupted => 130,
            Outcome::Passed(code) => code,
        })
    }
}

/// An error that ends a command.
#[derive(Debug)]
pub enum CliError {
    /// The usage or the project configuration is wrong.
    Refused(UserError),
    /// A configuration file is wrong at a known place.
    Config { path: PathBuf, text: String, config_error: Box<ConfigError> },
    /// The machine would not do what was asked.
    Runtime(labq_store::Error),
}

impl CliError {
    pub fn message(&self) -> String {
        match self {
            Self::Refused(error) => error.to_string(),
            Self::Config { path, config_error, .. } => {
                format!("{}: {config_error}", path.display())
            }
            Self::Runtime(error) => error.to_string(),
        }
    }

    /// Returns what the user can do about the error.
    pub fn help(&self) -> &str {
        match self {
            Self::Refused(error) => &error.help,
            Self::Config { config_error, .. } => &config_error.error.help,
            Self::Runtime(error) => error.help(),
        }
    }

    /// Prints the error, and returns the exit code for it.
    pub fn report(self) -> ExitCode {
        match self {
            Self::Refused(error) => {
                ui::error(&error.message, &error.help);
                ExitCode::from(2)
            }
            Self::Config { path, text, config_error } => {
                let ConfigError { span, error } = *config_error;
                let annotation = AnnotationKind::Primary.span(within(&text, span));
                let report = Level::ERROR
                    .primary_title(error.message)
                    .element(
                        Snippet::source(&text).path(path.to_string_lossy()).annotation(annotation),
                    )
                    .element(Level::HELP.message(error.help));
                ui::say(Renderer::styled().render(&[report]));
                ExitCode::from(2)
            }
            // The reader of the output, such as `head`, has seen enough.
            Self::Runtime(labq_store::Error::Io(error))
                if error.kind() == io::ErrorKind::BrokenPipe =>
            {
                ExitCode::SUCCESS
            }
            Self::Runtime(error) => {
                ui::error(&error, error.help());
                ExitCode::FAILURE
            }
        }
    }
}

/// Clamps a span to the text, since the renderer panics on one that leaves the text or splits a
/// character.
pub fn within(text: &str, span: std::ops::Range<usize>) -> std::ops::Range<usize> {
    let floor = |at: usize| (0..=at).rev().find(|&at| text.is_char_boundary(at)).unwrap_or(0);
    floor(span.start)..floor(span.end.max(span.start))
}

impl From<UserError> for CliError {
    fn from(error: UserError) -> Self {
        Self::Refused(error)
    }
}

impl From<labq_store::Error> for CliError {
    fn from(error: labq_store::Error) -> Self {
        match error {
            labq_store::Error::Refused(error) => Self::Refused(error),
            newer if newer.is_newer() => {
                Self::Refused(UserError::new(newer.to_string(), newer.help()))
            }
            other => Self::Runtime(other),
        }
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        Self::Runtime(error.into())
    }
}

/// Returns a [`UserError`] with this message and help.
pub fn refuse<T>(message: impl Into<String>, help: impl Into<String>) -> Result<T> {
    Err(UserError::new(message, help).into())
}
