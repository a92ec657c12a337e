//! Reads the arguments that a script declares with argparse.

use labq_core::template::is_name;

use labq_node::python_source::{Call, PythonText, plain_string, stays_true};

/// One argument of a script.
#[derive(Debug)]
pub struct Argument {
    /// The name as it is written, without its dashes.
    pub name: String,
    /// What comes before the name on a command line: two dashes, one, or none for a positional.
    pub dashes: &'static str,
    pub is_required: bool,
    pub takes_value: bool,
    /// The default as a TOML value, if passing that to the script is sure to change nothing.
    pub default: Option<String>,
    /// The first of its `choices`, if that is text.
    pub first_choice: Option<String>,
}

impl Argument {
    /// Returns the name in lower case and with dashes, for comparing it.
    pub fn plain_name(&self) -> String {
        self.name.to_lowercase().replace('_', "-")
    }
}

/// Returns a script's arguments, or `None` if it does not use argparse.
pub fn arguments(text: &PythonText) -> Option<Vec<Argument>> {
    let calls = text.calls(".add_argument");
    if calls.is_empty() {
        return None;
    }
    // Each subcommand has arguments of its own, and only the user can choose one.
    if !text.calls(".add_subparsers").is_empty() {
        let is_required = true;
        let name = "subcommand".to_owned();
        let (default, first_choice) = (None, None);
        return Some(vec![Argument {
            name,
            dashes: "",
            is_required,
            takes_value: true,
            default,
            first_choice,
        }]);
    }
    let groups = text.calls(".add_mutually_exclusive_group");
    let exclusive: Vec<&str> =
        groups.iter().filter_map(|call| Some(call.before.split_once('=')?.0.trim())).collect();
    // `set_defaults` overrules what the arguments say.
    let overruling = text.calls(".set_defaults");
    let mut arguments: Vec<Argument> = Vec::new();
    for call in &calls {
        let Some(mut argument) = read(call) else { continue };
        let destination = argument.name.replace('-', "_");
        let is_overruled = overruling.iter().any(|call| call.keyword(&destination).is_some());
        if argument.takes_value && (is_overruled || exclusive.contains(&call.before)) {
            argument.default = None;
        }
        if arguments.iter().all(|other| other.name != argument.name) {
            arguments.push(argument);
        }
    }
    Some(arguments)
}

fn read(call: &Call<'_>) -> Option<Argument> {
    let names: Vec<&str> = call.positional.iter().filter_map(|it| plain_string(it)).collect();
    let (dashes, name) = ["--", "-", ""].into_iter().find_map(|dashes| {
        Some((dashes, names.iter().find_map(|name| name.strip_prefix(dashes))?))
    })?;
    if !is_name(name) {
        return None;
    }
    let nargs = call.keyword("nargs").map(|nargs| plain_string(nargs).unwrap_or(nargs));
    let action = call.keyword("action").map(|action| plain_string(action).unwrap_or(action));
    let is_required = match dashes {
        "" => {
            !nargs.is_some_and(|nargs| ["?", "*"].contains(&nargs) || nargs.ends_with("REMAINDER"))
        }
        _ => call.keyword("required") == Some("True"),
    };
    let takes_value = matches!(action, None | Some("store" | "append" | "extend"));
    let default = match action {
        // `labq run` would refuse a `false` for this flag.
        Some("store_true" | "store_false") if stays_true(call, name) => None,
        // A parameter that is false leaves the flag out, whatever that does.
        Some("store_true" | "store_false" | "store_const") => Some("false".to_owned()),
        None | Some("store") if nargs.is_none() => default_value(call),
        _ => None,
    };
    let choices = call.keyword("choices").and_then(|list| list.strip_prefix(['[', '(']));
    let first_choice =
        choices.and_then(|list| plain_string(list.split([',', ']', ')']).next()?.trim()));
    let first_choice = first_choice.map(str::to_owned);
    Some(Argument {
        name: name.to_owned(),
        dashes,
        is_required,
        takes_value,
        default,
        first_choice,
    })
}

/// Returns a literal default that has the argument's own type, as TOML.
fn default_value(call: &Call<'_>) -> Option<String> {
    let default = call.keyword("default")?;
    if let Some(text) = plain_string(default) {
        let is_plain = !text.is_empty() && !text.starts_with('-') && !text.contains('{');
        return is_plain.then(|| toml_string(text));
    }
    let number = default.replace('_', "");
    match call.keyword("type")? {
        "int" => number.parse::<i64>().ok().map(|number| number.to_string()),
        "float" => {
            number.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| format!("{it:?}"))
        }
        _ => None,
    }
}

/// Quotes text for TOML, which reads JSON's strings.
pub fn toml_string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}
