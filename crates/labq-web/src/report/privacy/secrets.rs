//! Recognises keys, accounts and addresses by the name of their parameter, or by how they look.

use labq_core::UserError;
use labq_view::words::{is_among, words};
use regex::{Captures, Regex};

use super::{HIDDEN, regex};

/// A parameter whose name ends in one of these is private, and so is one that ends in `key`.
const SECRET_WORDS: &str = "
    token secret password passwd passphrase pwd pat credential credentials creds auth authorization
    bearer cookie webhook dsn apikey accesskey secretkey";
/// These words make a parameter private wherever they are in its name, as in `api_key_openai`.
const ALWAYS_SECRET_WORDS: &str = "
    secret password passwd passphrase credential credentials
    apikey accesskey secretkey privatekey apitoken accesstoken authtoken";
/// These words end in `key`, but are not keys.
const FALSE_KEYS: &str = "monkey donkey turkey hockey jockey whiskey tukey";
/// These words make a parameter private only if its value is text, since `node=3` and `user=7` name
/// nobody.
const IDENTITY_WORDS: &str = "
    user username login account owner author email entity host hostname server node machine ip addr
    address endpoint";
/// These words may follow one that makes a parameter private, as in `host_name`.
const FILLERS: &str = "name id url value";
/// After these, a `token` is a word of a vocabulary, and a `key` is the name of a field.
const VOCABULARY: &str = "
    pad eos bos unk sep cls mask stop start end special max min per sort group text label target
    input output image source prompt answer question content column feature metric monitor loss
    reward obs observation action state split batch data layer primary join foreign";

/// Matches `NAME=VALUE`, `NAME: VALUE` or `--NAME VALUE`, where the name suggests a secret.
const NAMED: &str = r#"(?x)
    (?<name> (?i: [\w.-]* (?: key | token | secret | passw(?:or)?d | passphrase | pwd | [_-]pat
        | credentials? | auth | authorization | bearer | cookie | webhook (?:[_-]?url)?
        | user (?:[_-]?name)? | host (?:[_-]?name)? | entity | account | server ) ) \d* )
    (?<sign> ['"]? (?: = | :\ * | \ + ) (?i: bearer\ | basic\ )? ) \S+"#;
/// Matches the keys of well-known services, a login with its password, a mail address or a login at
/// a host, a UUID, an IPv4 address, and a host in a domain.
const KNOWN_FORMATS: &str = r"(?x)
      (?<before> ^ | [^[:alnum:]] )
      (?: (?: hf_ | sk- | gh[pousr]_ | github_pat_ | glpat- | xox[a-z]- | AKIA | AIza | gsk_ | xai-
              | wandb_v1_ | eyJ ) [\w.-]{16,}
        | [[:xdigit:]]{8} (?: -[[:xdigit:]]{4} ){3} - [[:xdigit:]]{12}
        | (?: \d{1,3} \. ){3} \d{1,3} \b
        | (?: [[:alnum:]-]+ \. )+ (?: edu | com | org | gov | lan | internal | ac\.[a-z]{2} ) \b )
    | [\w.-]+ : [^\s@/]+ @ [\w.-]+
    | [[:alpha:]][\w.+-]* @ [[:alpha:]][\w.-]{2,}";
/// Matches a word with a run of letters and digits that is long enough for a key.
const LONG_WORD: &str = r"[\w+-]*?(?<run>[[:alnum:]]{20,})[\w+-]*";

/// How private a parameter is by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privacy {
    Public,
    /// Text is hidden, and so is a long number.
    Text,
    /// Every value is hidden.
    All,
}

impl Privacy {
    /// Returns how private a parameter of this name is.
    pub fn of(name: &str) -> Self {
        let mut words = words(name);
        words.retain(|word| !word.chars().all(char::is_numeric));
        while words.last().is_some_and(|last| is_among(last, FILLERS)) {
            words.pop();
        }
        let Some((last, before)) = words.split_last() else { return Self::Public };
        let is_vocabulary = before.last().is_some_and(|word| is_among(word, VOCABULARY));
        let ends_like_secret = match last.as_str() {
            "key" | "keys" | "token" => !is_vocabulary,
            _ if is_among(last, FALSE_KEYS) => false,
            _ => {
                is_among(last, IDENTITY_WORDS)
                    || is_among(last, SECRET_WORDS)
                    || ["key", "token", "secret", "password"].iter().any(|it| last.ends_with(it))
            }
        };
        let is_private = ends_like_secret
            || words.iter().any(|word| is_among(word, ALWAYS_SECRET_WORDS))
            || words.windows(2).any(|pair| is_among(&pair.concat(), ALWAYS_SECRET_WORDS));
        if is_private { Self::Text } else { Self::Public }
    }
}

/// The patterns that find secrets in a text.
#[derive(Debug)]
pub struct Secrets {
    named: Regex,
    known_formats: Regex,
    long_word: Regex,
}

impl Secrets {
    pub fn new() -> Result<Self, UserError> {
        Ok(Self {
            named: regex(NAMED)?,
            known_formats: regex(KNOWN_FORMATS)?,
            long_word: regex(LONG_WORD)?,
        })
    }

    /// Hides the value after each name that calls it private.
    pub fn hide_named(&self, text: &str) -> String {
        let hide = |found: &Captures<'_>| {
            let (name, sign) = (&found["name"], &found["sign"]);
            // As in `per token loss`, words that merely follow each other are no such pair.
            let is_prose = sign.starts_with(' ')
                && !name.starts_with('-')
                && !is_among(&name.to_lowercase(), "bearer password");
            if is_prose || Privacy::of(name) == Privacy::Public {
                found[0].to_owned()
            } else {
                format!("{name}{sign}{HIDDEN}")
            }
        };
        self.named.replace_all(text, hide).into_owned()
    }

    /// Hides what looks like a key or an address, whatever it is called.
    pub fn hide_by_looks(&self, text: &str) -> String {
        let text = self.known_formats.replace_all(text, format!("${{before}}{HIDDEN}"));
        let hide = |found: &Captures<'_>| {
            if looks_random(&found["run"]) { HIDDEN.to_owned() } else { found[0].to_owned() }
        };
        self.long_word.replace_all(&text, hide).into_owned()
    }
}

/// Returns whether a run of letters and digits looks random. Names such as `DeepLabV3PlusResNet101`
/// have longer words than chance makes.
fn looks_random(run: &str) -> bool {
    let words = words(run);
    let numbers = words.iter().filter(|word| word.starts_with(char::is_numeric)).count();
    numbers >= 3 || words.len() * 5 >= run.len() * 2
}
