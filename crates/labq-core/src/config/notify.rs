//! The `[notify]` table.

use super::fields::{Field, Table};
use super::{ConfigError, ConfigFile, keys};
use crate::notify_settings::{Notify, Recipient, Topic, Url, WEBHOOK_VARIABLE};
use crate::text::{printable, suggest};
use crate::units::Seconds;

const TOPICS: [Topic; 2] = [Topic::End, Topic::Failure];
const DEFAULT_TIMEOUT: Seconds = Seconds(20.0);

/// A setting that may be absent (`None`) or `false` (`Some(None)`). With `false`, a project turns
/// off what the user's configuration says.
type Setting<T> = Option<Option<T>>;

/// How and when the user wants to be notified.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NotifySettings {
    on: Option<Vec<Topic>>,
    command: Setting<String>,
    webhook: Setting<Webhook>,
    mail: Setting<Recipient>,
    timeout: Option<Seconds>,
}

/// Where a webhook's URL comes from: an environment variable, or the configuration file itself.
#[derive(Debug, Clone, PartialEq)]
enum Webhook {
    Variable(String),
    Url(Url),
}

impl NotifySettings {
    /// Reads `[notify]`. A project's file must not hold a webhook's URL, which is a secret.
    pub(super) fn read(top: &Table<'_>, file: ConfigFile) -> Result<Self, ConfigError> {
        let Some(table) = top.subtable("notify")? else { return Ok(Self::default()) };
        table.check_keys(&keys::NOTIFY)?;
        let topics = |field: Field<'_>| field.one_or_more().iter().map(topic).collect();
        Ok(Self {
            on: table.get("on").map(topics).transpose()?,
            command: read_setting(&table, "command", |field| Ok(field.string()?.to_owned()))?,
            webhook: read_setting(&table, "webhook", |field| webhook(field, file))?,
            mail: read_setting(&table, "mail", |field| recipient(&table, field))?,
            timeout: table.parsed("timeout")?,
        })
    }

    pub(super) fn or(self, fallback: Self) -> Self {
        Self {
            on: self.on.or(fallback.on),
            command: self.command.or(fallback.command),
            webhook: self.webhook.or(fallback.webhook),
            mail: self.mail.or(fallback.mail),
            timeout: self.timeout.or(fallback.timeout),
        }
    }

    /// Returns the webhook's URL, if the configuration file itself holds it.
    pub fn written_url(&self) -> Option<&Url> {
        match &self.webhook {
            Some(Some(Webhook::Url(url))) => Some(url),
            _ => None,
        }
    }

    /// Whether the configuration says `mail = false`.
    pub fn is_mail_disabled(&self) -> bool {
        self.mail == Some(None)
    }

    /// Returns the part of the settings that may be recorded, which leaves out the webhook's URL.
    pub fn recordable(&self) -> Notify {
        let variable = |webhook| match webhook {
            Webhook::Variable(name) => name,
            Webhook::Url(_) => WEBHOOK_VARIABLE.to_owned(),
        };
        Notify {
            on: self.on.clone().unwrap_or_else(|| TOPICS.into()),
            command: self.command.clone().flatten(),
            webhook: self.webhook.clone().flatten().map(variable),
            mail: self.mail.clone().flatten(),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }
}

fn read_setting<T>(
    table: &Table<'_>,
    name: &str,
    read: impl Fn(&Field<'_>) -> Result<T, ConfigError>,
) -> Result<Setting<T>, ConfigError> {
    let Some(field) = table.get(name) else { return Ok(None) };
    let value = if field.is_false() { None } else { Some(read(&field)?) };
    Ok(Some(value))
}

fn topic(field: &Field<'_>) -> Result<Topic, ConfigError> {
    let word = field.string()?;
    TOPICS.into_iter().find(|topic| topic.name() == word).ok_or_else(|| {
        let message = format!("labq sends no notification on `{}`", printable(word));
        field.error(message, suggest(word, TOPICS.map(Topic::name)))
    })
}

fn webhook(field: &Field<'_>, file: ConfigFile) -> Result<Webhook, ConfigError> {
    let text = field.string()?;
    let is_name = |name: &&str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let name = text.strip_prefix('$').map(|name| name.trim_matches(['{', '}'])).filter(is_name);
    let help = "name a variable that has the URL, like webhook = \"$SLACK_WEBHOOK\", or write the \
                URL in ~/.config/labq/config.toml";
    match (name, Url::new(text)) {
        (Some(name), _) => Ok(Webhook::Variable(name.to_owned())),
        (None, Ok(url)) if file == ConfigFile::User => Ok(Webhook::Url(url)),
        (None, Ok(_)) => Err(field.key_error(
            "a webhook's URL is a secret, and this file is stored with each run's code",
            help,
        )),
        (None, Err(_)) => Err(field.key_error("this is no variable and no URL", help)),
    }
}

fn recipient(table: &Table<'_>, field: &Field<'_>) -> Result<Recipient, ConfigError> {
    if table.flag(field.name) == Ok(Some(true)) {
        return Ok(Recipient::Account);
    }
    // The address becomes an argument of the site's mail program.
    let is_address = |text: &&str| {
        text.starts_with(char::is_alphanumeric)
            && text.chars().all(|c| c.is_alphanumeric() || "@.+-_,'".contains(c))
    };
    let address = Some(field.string()?).filter(is_address).ok_or_else(|| {
        let help = "write it like mail = \"me@example.org\", or true for your account's own";
        field.error("this is no mail address", help)
    })?;
    Ok(Recipient::Address(address.to_owned()))
}
