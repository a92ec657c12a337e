//! Takes paths and secrets out of parameters, and out of the names of metrics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::Refusal;
use labq_core::value::Value;
use labq_view::study::Study;
use regex::{Captures, Regex};

const HIDDEN: &str = "(hidden)";
/// A shorter one would match by chance.
const LEAST_SECRET: usize = 6;

/// From the root, a home, a variable, a drive or a parent, also behind a host or a scheme.
const PATH: &str = r#"(?x)
    (?<before> ^ | [^\w./~…)\]<] | \s-\w)
    (?<path> (?: (?:[\w.+-]+@)? [\w.+-]+: (?:[\w.-]+)?? | ~[\w.-]* | \$\{?\w+\}? | (?:\./)*\.\. )? [/\\] [^\s,;'"]+ )"#;
/// In quotes, it may have spaces.
const QUOTED_PATH: &str = r#"(?<before>['"])(?<path>~?/[^'"]+)"#;
const SECRET_NAME: &str = r"(?:token|secret|passw(?:or)?d|pwd|credentials?|(?:api|access|secret|private|wandb)[_-]?key|webhook(?:[_-]?url)?)";
/// Their values are words of a vocabulary.
const WORD_NAME: &str = r"(?i)(?:pad|eos|bos|unk|sep|cls|mask|stop|start|end)[_-]?token$";
/// The beginnings of the keys of Hugging Face, OpenAI, GitHub, GitLab, Slack and AWS.
const KNOWN_KEY: &str = r"\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA)[\w-]{16,}";

#[derive(Debug)]
pub struct Screen {
    secrets: Vec<String>,
    path: Regex,
    quoted_path: Regex,
    secret_name: Regex,
    word_name: Regex,
    secret_text: Regex,
    /// What is shown for a text, and how many different texts have come to each such form.
    aliases: HashMap<(String, bool), String>,
    uses: HashMap<String, usize>,
    /// Parameters that the user has called secret.
    pub hidden: Vec<String>,
    /// The parameters and metrics that were changed.
    pub touched: BTreeSet<String>,
}

impl Screen {
    pub fn new(mut secrets: Vec<String>) -> Result<Self, Refusal> {
        secrets.retain(|secret| secret.len() >= LEAST_SECRET);
        let regex = |pattern: &str| {
            Regex::new(pattern).map_err(|error| Refusal::new(error.to_string(), "report this bug"))
        };
        Ok(Self {
            secrets,
            path: regex(PATH)?,
            quoted_path: regex(QUOTED_PATH)?,
            word_name: regex(WORD_NAME)?,
            hidden: Vec::new(),
            secret_name: regex(&format!("(?i){SECRET_NAME}$"))?,
            secret_text: regex(&format!(
                r#"(?<name>(?i:{SECRET_NAME}|bearer)['"]?(?:=|:? +))\S+|{KNOWN_KEY}|^[\w.-]+:[^\s@/]+@"#
            ))?,
            aliases: HashMap::new(),
            uses: HashMap::new(),
            touched: BTreeSet::new(),
        })
    }

    pub fn apply(&mut self, study: &mut Study) {
        let mut renamed = HashMap::new();
        for metric in study.metrics() {
            let shown = self.text(metric, false);
            if shown != metric {
                self.touched.insert(shown.clone());
                renamed.insert(metric.to_owned(), shown);
            }
        }
        for (metric, shown) in &renamed {
            if let Some(goal) = study.goal(metric) {
                study.goals.insert(shown.clone(), goal);
            }
        }
        for configuration in &mut study.configurations {
            let params = configuration.params.iter();
            configuration.params = params.map(|(name, value)| self.pair(name, value)).collect();
            for run in configuration.runs.iter_mut().filter(|_| !renamed.is_empty()) {
                let curves = run.curves.iter().map(|(metric, curve)| {
                    (renamed.get(metric).unwrap_or(metric).clone(), curve.clone())
                });
                run.curves = Arc::new(curves.collect());
            }
        }
    }

    fn is_secret(&self, name: &str) -> bool {
        self.secret_name.is_match(name) && !self.word_name.is_match(name)
    }

    fn pair(&mut self, name: &str, value: &Value) -> (String, Value) {
        let shown = match self.hidden.iter().any(|hidden| hidden == name) {
            true => Value::Str(self.text(&value.to_string(), true)),
            false => self.value(value, self.is_secret(name)),
        };
        let name = self.text(name, false);
        if shown.identity() != value.identity() {
            self.touched.insert(name.clone());
        }
        (name, shown)
    }

    fn value(&mut self, value: &Value, is_secret: bool) -> Value {
        let mut all = |items: &[Value]| items.iter().map(|it| self.value(it, is_secret)).collect();
        match value {
            Value::Tuple(items) => Value::Tuple(all(items)),
            Value::List(items) => Value::List(all(items)),
            Value::Set(items) => Value::Set(all(items)),
            Value::Dict(pairs) => {
                let pair = |(key, value): &(Value, Value)| {
                    let is_secret = is_secret || self.is_secret(&key.to_string());
                    (self.value(key, false), self.value(value, is_secret))
                };
                Value::Dict(pairs.iter().map(pair).collect())
            }
            _ => {
                let text = value.to_string();
                let shown = self.text(
                    &text,
                    is_secret && (matches!(value, Value::Str(_)) || text.len() >= LEAST_SECRET),
                );
                if shown == text { value.clone() } else { Value::Str(shown) }
            }
        }
    }

    /// Different texts stay different, or their configurations would be pooled.
    fn text(&mut self, text: &str, is_secret: bool) -> String {
        let key = (text.to_owned(), is_secret);
        if let Some(alias) = self.aliases.get(&key) {
            return alias.clone();
        }
        let shown = if is_secret { HIDDEN.to_owned() } else { self.cleaned(text) };
        if shown == text {
            return shown;
        }
        let uses = self.uses.entry(shown.clone()).or_default();
        *uses += 1;
        let alias = if *uses == 1 { shown } else { format!("{shown} ({uses})") };
        self.aliases.insert(key, alias.clone());
        alias
    }

    pub fn cleaned(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, it| text.replace(it, HIDDEN));
        let text = self.secret_text.replace_all(&text, format!("${{name}}{HIDDEN}"));
        // A value that is nothing but a path may have spaces in it.
        if text.starts_with('/') || text.starts_with("~/") {
            return shortened(&text);
        }
        let shorten =
            |found: &Captures<'_>| format!("{}{}", &found["before"], shortened(&found["path"]));
        let text = self.quoted_path.replace_all(&text, shorten);
        self.path.replace_all(&text, shorten).into_owned()
    }
}

/// Only the last name, and not even that where it may be a user's, as in `/home/ada`, or the key
/// of a web address.
fn shortened(path: &str) -> String {
    let names: Vec<&str> = path.split(['/', '\\']).filter(|name| !name.is_empty()).collect();
    match names[..] {
        [] => path.to_owned(),
        [scheme, ..] if path.contains("://") => format!("{scheme}//…"),
        [.., above, last] if !["home", "users", "scratch"].contains(&&*above.to_lowercase()) => {
            format!("…/{last}")
        }
        _ => "…".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_secrets_go_and_all_else_stays() {
        let cases = [
            ("/data/ada/my scans/a.nii", "…/a.nii"),
            ("/mnt/b/a.nii", "…/a.nii (2)"),
            ("/home/ada", "…"),
            ("--init=~ada/w.pt -I/opt/ada/x", "--init=…/w.pt -I…/x"),
            ("ada@hoff:/srv/sets and $HOME/b/c", "…/sets and …/c"),
            ("../../ada/d", "…/d"),
            (r"C:\Users\ada\e", "…/e"),
            ("postgres://ada:pw@db/x?y=z", "postgres://…"),
            ("./../../home/ada/f", "…/f"),
            ("ckpt-/home/ada/x/g ada@hoff:secret/h", "ckpt-…/g …/h"),
            ("--data '/home/ada/My Study/i.csv'", "--data '…/i.csv'"),
            (
                r#"{"api_key": "abcdef"} Bearer abc pwd=x"#,
                r#"{"api_key": (hidden) Bearer (hidden) pwd=(hidden)"#,
            ),
            ("ada:pw@db:5432", "(hidden)db:5432"),
            ("--api-key abc --n 2", "--api-key (hidden) --n 2"),
            ("x hf_0123456789abcdefgh hunter22", "x (hidden) (hidden)"),
        ];
        let mut screen = Screen::new(vec!["hunter22".into(), "a".into()]).unwrap();
        for (text, shown) in cases {
            assert_eq!(screen.text(text, false), shown);
        }
        for text in ["val/loss", "google/t5-small", "./data/a", "1/3", "a / b", "/", "</b>"] {
            assert_eq!(screen.text(text, false), text);
        }
    }

    #[test]
    fn a_secret_is_known_by_its_name_at_any_depth() {
        let mut screen = Screen::new(Vec::new()).unwrap();
        let text = |text: &str| Value::Str(text.into());
        let nested = |value| Value::List(vec![Value::Dict(vec![(text("password"), text(value))])]);
        assert_eq!(screen.pair("db", &nested("opensesame")).1, nested(HIDDEN));
        assert_eq!(screen.pair("tokenizer", &text("wordpiece")).1, text("wordpiece"));
        assert_eq!(screen.pair("pad_token", &text("<pad>")).1, text("<pad>"));
        assert_eq!(screen.pair("sort_key", &text("length")).1, text("length"));
        assert_ne!(screen.pair("password", &text("abc12")).1, text("abc12"));
        screen.hidden.push("patient".into());
        assert_ne!(screen.pair("patient", &Value::Int(7)).1, Value::Int(7));
    }
}
