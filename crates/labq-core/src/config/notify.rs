//! The `[notify]` table.

use super::fields::{Field, Table};
use super::{ConfigError, keys};
use crate::notification::{Notify, Recipient, Topic, Url, WEBHOOK_VARIABLE};
use crate::text::{printable, suggest};
use crate::units::Seconds;

const TOPICS: [Topic; 2] = [Topic::End, Topic::Failure];
const USUAL_TIMEOUT: Seconds = Seconds(20.0);

/// `Some(None)` is `false`, with which a project turns off what the user's configuration says.
type Choice<T> = Option<Option<T>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NotifySettings {
    on: Option<Vec<Topic>>,
    command: Choice<String>,
    webhook: Choice<Webhook>,
    mail: Choice<Recipient>,
    timeout: Option<Seconds>,
}

#[derive(Debug, Clone, PartialEq)]
enum Webhook {
    Variable(String),
    Written(Url),
}

impl NotifySettings {
    /// Only a file that `is_private` may hold a webhook's URL.
    pub(super) fn read(top: &Table<'_>, is_private: bool) -> Result<Self, ConfigError> {
        let Some(table) = top.subtable("notify")? else { return Ok(Self::default()) };
        table.check_keys(&keys::NOTIFY)?;
        let topics = |field: Field<'_>| field.one_or_more().iter().map(topic).collect();
        Ok(Self {
            on: table.get("on").map(topics).transpose()?,
            command: choice(&table, "command", |field| Ok(field.string()?.to_owned()))?,
            webhook: choice(&table, "webhook", |field| webhook(field, is_private))?,
            mail: choice(&table, "mail", |field| recipient(&table, field))?,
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

    pub fn written_url(&self) -> Option<&Url> {
        match &self.webhook {
            Some(Some(Webhook::Written(url))) => Some(url),
            _ => None,
        }
    }

    pub fn refuses_mail(&self) -> bool {
        self.mail == Some(None)
    }

    /// All of it that may be recorded.
    pub fn plan(&self) -> Notify {
        let variable = |webhook| match webhook {
            Webhook::Variable(name) => name,
            Webhook::Written(_) => WEBHOOK_VARIABLE.to_owned(),
        };
        Notify {
            on: self.on.clone().unwrap_or_else(|| TOPICS.into()),
            command: self.command.clone().flatten(),
            webhook: self.webhook.clone().flatten().map(variable),
            mail: self.mail.clone().flatten(),
            timeout: self.timeout.unwrap_or(USUAL_TIMEOUT),
        }
    }
}

fn choice<T>(
    table: &Table<'_>,
    name: &str,
    read: impl Fn(&Field<'_>) -> Result<T, ConfigError>,
) -> Result<Choice<T>, ConfigError> {
    table.get(name).map(|field| (!field.is_false()).then(|| read(&field)).transpose()).transpose()
}

fn topic(field: &Field<'_>) -> Result<Topic, ConfigError> {
    let word = field.string()?;
    TOPICS.into_iter().find(|topic| topic.name() == word).ok_or_else(|| {
        let message = format!("labq gives no notice on `{}`", printable(word));
        field.error(message, suggest(word, TOPICS.map(Topic::name)))
    })
}

fn webhook(field: &Field<'_>, is_private: bool) -> Result<Webhook, ConfigError> {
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
        (None, Ok(url)) if is_private => Ok(Webhook::Written(url)),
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
    // It becomes an argument of the site's mail program.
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
