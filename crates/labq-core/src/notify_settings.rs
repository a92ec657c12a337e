//! When the user wants a notification, and by which means.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::units::Seconds;

/// The variable that carries a webhook URL from the user's own configuration.
pub const WEBHOOK_VARIABLE: &str = "LABQ_WEBHOOK";

/// The event that a notification is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    End,
    Failure,
    Test,
}

impl Topic {
    pub fn name(self) -> &'static str {
        match self {
            Self::End => "end",
            Self::Failure => "failure",
            Self::Test => "test",
        }
    }
}

/// A submission's notification settings. They are recorded, so they hold no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notify {
    pub on: Vec<Topic>,
    pub command: Option<String>,
    /// The name of the variable that has the URL.
    pub webhook: Option<String>,
    pub mail: Option<Recipient>,
    pub timeout: Seconds,
}

/// The recipient of a notification by mail.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipient {
    /// Whoever Slurm writes to when it is given no address.
    Account,
    Address(String),
}

impl Notify {
    /// Returns whether no notification will ever be sent.
    pub fn is_silent(&self) -> bool {
        self.on.is_empty()
            || (self.command.is_none() && self.webhook.is_none() && self.mail.is_none())
    }

    /// Returns the topic that is due now. A failure that ends the sweep is reported once, with the
    /// end.
    pub fn due(&self, has_ended: bool, has_failure: bool) -> Option<Topic> {
        if has_ended && self.on.contains(&Topic::End) {
            Some(Topic::End)
        } else if has_failure && self.on.contains(&Topic::Failure) {
            Some(Topic::Failure)
        } else {
            None
        }
    }
}

/// A webhook's address. Whoever has it can post, so it is never shown.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Url(String);

impl Url {
    pub fn new(text: &str) -> Result<Self, UserError> {
        let text = text.trim();
        let is_url = ["https://", "http://"].iter().any(|scheme| text.starts_with(scheme))
            && !text.contains(|c: char| c.is_whitespace() || c.is_control());
        if !is_url {
            let help = "give one that starts with https://";
            return Err(UserError::new("the webhook is no URL", help));
        }
        Ok(Self(text.to_owned()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Url(…)")
    }
}
