//! Takes paths, keys, users and hosts out of every text of a report.

mod names;
mod paths;
mod secrets;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use labq_core::UserError;
use labq_core::goal::Goals;
use labq_core::value::Value;
use labq_view::study::Study;
use regex::Regex;

use names::Names;
use paths::Paths;
use secrets::{Privacy, Secrets};

const HIDDEN: &str = "(hidden)";
/// The length of the shortest secret to look for. A shorter one would match by chance.
const LEAST_SECRET: usize = 6;

/// What is known to be private, whatever it looks like.
#[derive(Debug, Default)]
pub struct KnownPrivate {
    /// The values of secret variables.
    pub secrets: Vec<String>,
    pub users: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    /// Parameters whose values must not show.
    pub parameters: Vec<String>,
}

/// Hides what is private in names and values, while keeping different values distinct.
#[derive(Debug)]
pub struct Redactor {
    hidden_parameters: Vec<String>,
    known_secrets: BTreeSet<String>,
    /// The paths that parameters have, which a metric's name may hold with nothing to set them off.
    known_paths: BTreeSet<String>,
    names: Names,
    paths: Paths,
    secrets: Secrets,
    /// What is shown for each text that has been redacted.
    aliases: HashMap<(String, Hide), String>,
    /// How many different texts have been redacted to each form.
    uses: HashMap<String, usize>,
    /// The jobs, parameters and metrics that were changed.
    pub touched: BTreeSet<String>,
}

/// How much of a text to hide.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Hide {
    PrivateParts,
    Everything,
}

impl Redactor {
    pub fn new(private: KnownPrivate) -> Result<Self, UserError> {
        let mut names = Names::default();
        for user in &private.users {
            names.add(user, "(user)");
        }
        for host in &private.hosts {
            names.add(host, "(host)");
        }
        let secrets = private.secrets.into_iter();
        Ok(Self {
            hidden_parameters: private.parameters,
            known_secrets: secrets.filter(|secret| secret.len() >= LEAST_SECRET).collect(),
            known_paths: BTreeSet::new(),
            names,
            paths: Paths::new()?,
            secrets: Secrets::new()?,
            aliases: HashMap::new(),
            uses: HashMap::new(),
            touched: BTreeSet::new(),
        })
    }

    /// Notes what a study shows to be private, so that it is also hidden in every other place.
    pub fn learn(&mut self, study: &Study) {
        for metric in study.metrics() {
            self.learn_users(metric);
        }
        for (name, value) in study.configurations.iter().flat_map(|it| it.params.iter()) {
            self.learn_users(&value.to_string());
            let Value::Str(text) = value else { continue };
            if self.privacy_of(name) != Privacy::Public {
                self.names.add(text, HIDDEN);
            } else if paths::is_whole_path(text) && text[1..].contains('/') {
                self.known_paths.insert(text.clone());
            }
        }
    }

    fn learn_users(&mut self, text: &str) {
        for user in paths::users_in(text) {
            self.names.add(&user, "(user)");
        }
    }

    /// Redacts a study's job name, parameters and metric names in place.
    pub fn apply(&mut self, study: &mut Study) {
        let mut renamed = HashMap::new();
        let mut goals = Goals::new();
        for metric in study.metrics() {
            let shown = self.redact_name(metric);
            goals.extend(study.goal(metric).map(|goal| (shown.clone(), goal)));
            if shown != metric {
                renamed.insert(metric.to_owned(), shown);
            }
        }
        study.job = self.redact_name(&study.job);
        study.goals = goals;
        let searched = study.search.iter_mut().flat_map(|search| {
            search.parameters.iter_mut().map(|(name, _)| name).chain([&mut search.metric])
        });
        for name in study.over.iter_mut().chain(searched) {
            *name = self.redact_name(name);
        }
        for configuration in &mut study.configurations {
            let params = configuration.params.iter();
            configuration.params =
                params.map(|(name, value)| self.redact_parameter(name, value)).collect();
            if renamed.is_empty() {
                continue;
            }
            for run in &mut configuration.runs {
                let curves = run.curves.iter().map(|(metric, curve)| {
                    (renamed.get(metric).unwrap_or(metric).clone(), curve.clone())
                });
                run.curves = Arc::new(curves.collect());
            }
        }
    }

    /// Returns what is shown for the name of a job, a parameter or a metric, and notes if it
    /// changed.
    pub fn redact_name(&mut self, name: &str) -> String {
        let shown = self.redact_text(name, Hide::PrivateParts);
        if shown != name {
            self.touched.insert(shown.clone());
        }
        shown
    }

    fn privacy_of(&self, parameter: &str) -> Privacy {
        if self.hidden_parameters.iter().any(|hidden| hidden == parameter) {
            Privacy::All
        } else {
            Privacy::of(parameter)
        }
    }

    fn redact_parameter(&mut self, name: &str, value: &Value) -> (String, Value) {
        let shown = self.redact_value(value, self.privacy_of(name));
        let name = self.redact_name(name);
        if shown.identity() != value.identity() {
            self.touched.insert(name.clone());
        }
        (name, shown)
    }

    fn redact_value(&mut self, value: &Value, privacy: Privacy) -> Value {
        if privacy == Privacy::All {
            return Value::Str(self.redact_text(&value.to_string(), Hide::Everything));
        }
        match value {
            Value::Tuple(items) => Value::Tuple(self.redact_items(items, privacy)),
            Value::List(items) => Value::List(self.redact_items(items, privacy)),
            Value::Set(items) => Value::Set(self.redact_items(items, privacy)),
            Value::Dict(pairs) => {
                let pair = |(key, value): &(Value, Value)| {
                    let privacy = privacy.max(Privacy::of(&key.to_string()));
                    (self.redact_value(key, Privacy::Public), self.redact_value(value, privacy))
                };
                Value::Dict(pairs.iter().map(pair).collect())
            }
            _ => {
                let text = value.to_string();
                let could_identify = matches!(value, Value::Str(_)) || text.len() >= LEAST_SECRET;
                let is_secret = privacy == Privacy::Text && could_identify;
                let hide = if is_secret { Hide::Everything } else { Hide::PrivateParts };
                let shown = self.redact_text(&text, hide);
                if shown == text { value.clone() } else { Value::Str(shown) }
            }
        }
    }

    /// Redacts the items of a list. In a list of arguments, a flag such as `--token` makes the next
    /// item private.
    fn redact_items(&mut self, items: &[Value], privacy: Privacy) -> Vec<Value> {
        let mut shown = Vec::new();
        let mut after_flag = Privacy::Public;
        for item in items {
            shown.push(self.redact_value(item, privacy.max(after_flag)));
            after_flag = match item {
                Value::Str(flag) if flag.starts_with('-') => Privacy::of(flag),
                _ => Privacy::Public,
            };
        }
        shown
    }

    /// Redacts a text. Different texts stay different, or their configurations would be pooled.
    fn redact_text(&mut self, text: &str, hide: Hide) -> String {
        let key = (text.to_owned(), hide);
        if let Some(alias) = self.aliases.get(&key) {
            return alias.clone();
        }
        let mut shown = match hide {
            Hide::Everything => HIDDEN.to_owned(),
            Hide::PrivateParts => self.cleaned(text),
        };
        if shown != text {
            let uses = self.uses.entry(shown.clone()).or_default();
            *uses += 1;
            if *uses > 1 {
                shown = format!("{shown} ({uses})");
            }
        }
        self.aliases.insert(key, shown.clone());
        shown
    }

    /// Returns `text` with its secrets, paths, users and hosts hidden.
    pub fn cleaned(&self, text: &str) -> String {
        let mut text = text.to_owned();
        // In reverse order, each secret comes before any shorter one that it starts with.
        for secret in self.known_secrets.iter().rev() {
            text = text.replace(secret, HIDDEN);
        }
        text = self.paths.shorten(&self.secrets.hide_named(&text));
        if text.matches('/').count() > 1 {
            for path in self.known_paths.iter().rev() {
                text = text.replace(path, &format!("/{}", paths::shortened(path)));
            }
        }
        self.names.hide(&self.secrets.hide_by_looks(&text))
    }
}

fn regex(pattern: &str) -> Result<Regex, UserError> {
    Regex::new(pattern).map_err(|error| UserError::new(error.to_string(), "report this bug"))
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
            ("ada:pw@db:5432", "(hidden):5432"),
            ("/data/ada", "… (2)"),
            ("dice//home/ada/set1", "dice/…/set1"),
            ("iou_/data/ada/My Study/set2", "iou_…/set2"),
            ("dice/home/ada/x", "dice/…/x"),
            ("f1%2Fx=%2Fdata%2Fada", "f1%2Fx=…"),
            ("grace_v2 Grace graceful", "(user)_v2 (user) graceful"),
            ("on hoff, 10.0.0.7 or gpu3.cs.example.edu", "on (host), (hidden) or (hidden)"),
            ("--openai-key=abc --sort-key x", "--openai-key=(hidden) --sort-key x"),
            ("Authorization: Bearer abc", "Authorization: Bearer (hidden)"),
            ("k 0f3a9c1e5b7d2468ace013579bdf02468ace1357", "k (hidden)"),
            ("--api-key abc --n 2", "--api-key (hidden) --n 2"),
            ("x hf_0123456789abcdefgh hunter22", "x (hidden) (hidden)"),
        ];
        let mut redactor = Redactor::new(KnownPrivate {
            secrets: vec!["hunter22".into(), "a".into()],
            users: ["grace".into(), "test".into()].into(),
            hosts: ["hoff".into()].into(),
            ..KnownPrivate::default()
        })
        .unwrap();
        for (text, shown) in cases {
            assert_eq!(redactor.redact_text(text, Hide::PrivateParts), shown);
        }
        let harmless = [
            "val/loss",
            "google/t5-small",
            "./data/a",
            "1/3",
            "a / b",
            "/",
            "</b>",
            "test_loss",
            "acc@1",
            "recall@k",
            "per token loss",
            "DeepLabV3PlusResNet101",
            "0.30000000000000004",
        ];
        for text in harmless {
            assert_eq!(redactor.redact_text(text, Hide::PrivateParts), text);
        }
    }

    #[test]
    fn a_secret_is_known_by_its_name_at_any_depth() {
        let mut redactor = Redactor::new(KnownPrivate::default()).unwrap();
        let text = |text: &str| Value::Str(text.into());
        let nested = |value| Value::List(vec![Value::Dict(vec![(text("password"), text(value))])]);
        assert_eq!(redactor.redact_parameter("db", &nested("opensesame")).1, nested(HIDDEN));
        assert_eq!(redactor.redact_parameter("tokenizer", &text("wordpiece")).1, text("wordpiece"));
        assert_eq!(redactor.redact_parameter("pad_token", &text("<pad>")).1, text("<pad>"));
        assert_eq!(redactor.redact_parameter("sort_key", &text("length")).1, text("length"));
        assert_ne!(redactor.redact_parameter("password", &text("abc12")).1, text("abc12"));
        redactor.hidden_parameters.push("patient".into());
        assert_ne!(redactor.redact_parameter("patient", &Value::Int(7)).1, Value::Int(7));
    }
}
