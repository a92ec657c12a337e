//! What the notifier is given. That is a process of its own, so nothing waits for a mail server.

use std::ffi::OsStr;
use std::path::PathBuf;

use labq_core::notification::Notification;
use labq_core::notify_settings::{Notify, Url};
use serde::{Deserialize, Serialize};

use crate::submitter::Variables;

/// One notification, with the means to deliver it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    pub notify: Notify,
    #[serde(rename = "facts")]
    pub notification: Notification,
    pub url: Option<Url>,
    /// The variables that are secret whatever they look like.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Where the user's command starts.
    pub folder: PathBuf,
    /// Only on a cluster.
    #[serde(rename = "carriers")]
    pub mail_jobs: Option<MailJobs>,
}

/// The jobs that can carry a mail. A scheduler writes only about a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MailJobs {
    /// Options with which the site takes a job. One is submitted on hold, and cancelled at once.
    pub options: Vec<String>,
    /// The cluster that they are for, unless it is that of the sender.
    #[serde(default)]
    pub cluster: Option<String>,
    /// The sender's own job, whose mail goes when it ends. Many sites take no job from a node.
    pub own_job: Option<String>,
    /// That job is about to end, so no other is needed.
    pub is_leaving: bool,
}

/// What a notifier reads. It comes on standard input, since it holds a secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct NotifyRequest {
    pub message: Message,
    /// The file whose creation keeps the notification to one, and that then records it.
    pub receipt: PathBuf,
    /// Otherwise the notifier creates the file, so that a sender that is killed loses nothing.
    pub is_claimed: bool,
}

/// The URL of a submission's webhook, if these variables have it.
pub fn url_in(variables: &Variables, notify: &Notify) -> Option<Url> {
    Url::new(variables.get(OsStr::new(notify.webhook.as_ref()?))?.to_str()?).ok()
}
