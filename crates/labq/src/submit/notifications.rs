//! Decides which of the user's notifications can be sent from a target.

use labq_core::UserError;
use labq_core::config::UserConfig;
use labq_core::notify_settings::{Notify, Recipient, Url};
use labq_engine::notification::url_in;
use labq_node::environment::Environment;

use crate::workspace::Warnings;

/// What notifications depend on in a cluster.
#[derive(Debug, Clone, Copy)]
pub struct ClusterTraits {
    pub is_offline: bool,
}

/// Returns the notifications to send, or `None` if there are none. A problem with one is only a
/// warning, and never keeps runs from starting.
pub fn plan(
    settings: &UserConfig,
    cluster: Option<ClusterTraits>,
    warnings: &Warnings,
) -> Option<Notify> {
    let mut notify = settings.notify.recordable();
    if notify.is_silent() {
        return None;
    }
    if cluster.is_none() {
        notify.mail = None;
    }
    if cluster.is_some_and(|cluster| cluster.is_offline)
        && notify.webhook.take().is_some()
        && notify.mail.is_none()
    {
        let instead = if settings.notify.is_mail_disabled() {
            "set `mail` in [notify] to hear from Slurm"
        } else {
            notify.mail = Some(Recipient::Account);
            "Slurm mails your account instead, or the address in `mail` in [notify]"
        };
        warnings.once(&format!("jobs there have no internet for the webhook; {instead}"));
    }
    if let Err(UserError { message, help }) = url(&notify) {
        warnings.once(&format!("the webhook will not be called: {message}; {help}"));
        notify.webhook = None;
    }
    if notify.is_silent() { None } else { Some(notify) }
}

/// Returns the webhook's URL if there is a webhook, or an error if its variable holds none.
pub fn url(notify: &Notify) -> Result<Option<Url>, UserError> {
    let environment = Environment::with_configured();
    match (&notify.webhook, url_in(&environment.clone().into(), notify)) {
        (Some(name), None) => {
            let fault = if environment.has(name) { "holds no URL" } else { "is not set" };
            let help = format!("`export {name}=https://…` in the shell from which you run labq");
            Err(UserError::new(format!("{name} {fault}"), help))
        }
        (_, url) => Ok(url),
    }
}
