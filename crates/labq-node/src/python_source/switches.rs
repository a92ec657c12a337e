//! Finds out whether a program's option is true unless its command line says otherwise.

use std::path::{Path, PathBuf};

use super::text::{Call, Declaration, PythonText, plain_string};

/// The fields of Hugging Face's `TrainingArguments` that are true by default.
const TRUE_IN_TRAINER: [&str; 9] = [
    "average_tokens_across_devices",
    "dataloader_in_order",
    "dataloader_pin_memory",
    "eval_do_concat_batches",
    "log_on_each_node",
    "logging_nan_inf_filter",
    "remove_unused_columns",
    "save_safetensors",
    "skip_memory_metrics",
];
/// Those whose default is `None`, for which the Trainer may choose true.
const CHOSEN_BY_TRAINER: [&str; 5] = [
    "ddp_broadcast_buffers",
    "ddp_find_unused_parameters",
    "disable_tqdm",
    "greater_is_better",
    "tf32",
];
const TRAINER_PARSERS: [&str; 2] = ["HfArgumentParser", "TrlParser"];

/// The calls that make options of a function's parameters or a class's fields, each with what its
/// library puts before a name to turn it off. Without a prefix, the option takes a word.
const PARSER_CALLS: [(&str, Option<&str>); 11] = [
    ("HfArgumentParser", Some("no_")),
    ("TrlParser", Some("no_")),
    ("Fire", Some("no")),
    ("typer.run", Some("no-")),
    ("Typer", Some("no-")),
    ("tyro.cli", Some("no-")),
    ("simple_parsing.parse", None),
    (".add_arguments", None),
    ("draccus.wrap", None),
    ("pyrallis.wrap", None),
    ("CLI", None),
];

/// The first words of flags that turn something off.
const NEGATIONS: [&str; 8] =
    ["no", "dont", "do_not", "disable", "skip", "without", "ignore", "not"];

/// An option whose default is true, or is computed and so may be.
#[derive(Debug)]
pub struct TrueDefault<'a> {
    /// The file that declares it.
    pub file: &'a Path,
    pub turn_off: TurnOff,
}

/// How a command line makes an option false.
#[derive(Debug, PartialEq, Eq)]
pub enum TurnOff {
    /// With this flag, which is without its dashes.
    Flag(String),
    /// With a word after the option.
    Word,
    /// Its own flag does that.
    Itself,
    Never,
    /// Its default is computed, so it may be off already.
    Unknown,
}

/// Whether these sources settle what the option `name` is, so that no library need be read.
pub fn may_declare(sources: &[(PathBuf, PythonText)], name: &str) -> bool {
    let name = plain(name);
    let flag = format!("--{}", name.replace('_', "-"));
    let signs = [format!("--{name}"), flag, format!("\"{name}\""), format!("'{name}'")];
    let has_sign = |text: &PythonText| {
        signs.iter().any(|sign| text.contains(sign))
            || PARSER_CALLS.iter().any(|(function, _)| !text.calls(function).is_empty())
    };
    sources.iter().any(|(_, text)| has_sign(text))
}

/// Returns the option `name` of a program with these sources, if that is true by default. The first
/// file that declares the option decides.
pub fn true_default<'a>(
    sources: &'a [(PathBuf, PythonText)],
    name: &str,
) -> Option<TrueDefault<'a>> {
    let name = &plain(name);
    let calls = |function| sources.iter().flat_map(move |(_, text)| text.calls(function));
    let parser = PARSER_CALLS.iter().find(|(function, _)| calls(function).next().is_some());
    let parsed: Vec<&str> =
        parser.iter().flat_map(|(function, _)| calls(function)).flat_map(names_in).collect();
    let declaration = |text: &PythonText| {
        let from_fields = || in_fields(text, name, parser?.1, &parsed);
        in_argparse(text, name)
            .or_else(|| in_click(text, name))
            .or_else(|| in_absl(text, name))
            .or_else(from_fields)
    };
    if let Some((file, found)) =
        sources.iter().find_map(|(file, it)| Some((file, declaration(it)?)))
    {
        return found.map(|turn_off| TrueDefault { file, turn_off });
    }
    let has_trainer = |text: &PythonText| TRAINER_PARSERS.iter().any(|it| text.contains(it));
    let (file, _) = sources.iter().find(|(_, text)| has_trainer(text))?;
    if TRUE_IN_TRAINER.contains(&name.as_str()) {
        Some(TrueDefault { file, turn_off: TurnOff::Flag(format!("no_{name}")) })
    } else {
        CHOSEN_BY_TRAINER
            .contains(&name.as_str())
            .then_some(TrueDefault { file, turn_off: TurnOff::Word })
    }
}

/// Returns the default of the argparse option `name` as its source has it.
pub fn argparse_default<'a>(sources: &'a [(PathBuf, PythonText)], name: &str) -> Option<&'a str> {
    let declares = |call: &Call<'_>| flags(call).any(|flag| plain(flag) == plain(name));
    let mut calls = sources.iter().flat_map(|(_, text)| text.calls(".add_argument"));
    calls.find(declares)?.keyword("default")
}

/// It is `None` if a file does not declare the option, and `Some(None)` if it is not true by default.
type Declared = Option<Option<TurnOff>>;

/// Whether leaving out the argparse flag `name` leaves a setting of that very name true.
pub fn stays_true(call: &Call<'_>, name: &str) -> bool {
    let name = plain(name);
    if action(call) != Some("store_false") {
        return call.keyword("default").is_some_and(is_true);
    }
    destination(call).is_some_and(|it| it == name) && !is_negation(&name) && starts_true(call)
}

fn in_argparse(text: &PythonText, name: &str) -> Declared {
    let all = text.calls(".add_argument");
    let own = all.iter().find(|call| flags(call).any(|flag| plain(flag) == name));
    let setting = own.and_then(destination).unwrap_or_else(|| name.to_owned());
    let setters = || all.iter().filter(|call| destination(call).as_ref() == Some(&setting));
    let overruled = text.calls(".set_defaults").iter().find_map(|call| call.keyword(&setting));
    let first = setters().next()?;
    let default = overruled.or(first.keyword("default")).map(|it| value_of(text, it));
    let is_off_switch = |call: &&Call<'_>| action(call) == Some("store_false");
    // Leaving out a flag like `--no-bias` or `--cpu` is just what false means.
    let means_off = own.filter(is_off_switch).is_some() && (setting != name || is_negation(name));
    if !means_off && default.is_some_and(is_computed) && own.is_some_and(is_switch) {
        return Some(Some(TurnOff::Unknown));
    } else if means_off || !default.map_or_else(|| starts_true(first), is_true) {
        return Some(None);
    }
    let off_switch = setters().find(is_off_switch).and_then(|call| flags(call).next());
    Some(Some(match (own.map(action), off_switch) {
        (Some(Some("store_false")), _) => TurnOff::Itself,
        (_, Some(flag)) => TurnOff::Flag(flag.to_owned()),
        (Some(Some(action)), _) if action.ends_with("BooleanOptionalAction") => {
            TurnOff::Flag(format!("no-{}", own.and_then(|it| flags(it).next()).unwrap_or(name)))
        }
        // argparse makes true of any word, with `type=bool`.
        (Some(None), _) if own.is_some_and(|it| it.keyword("type") != Some("bool")) => {
            TurnOff::Word
        }
        _ => TurnOff::Never,
    }))
}

fn in_click(text: &PythonText, name: &str) -> Declared {
    text.calls("option").iter().find_map(|call| {
        let mut spellings = flags(call).flat_map(|pair| pair.split('/'));
        if plain(spellings.next()?.trim()) != name {
            return None;
        }
        let turn_off = match spellings.next() {
            Some(other) => TurnOff::Flag(other.trim_start_matches([' ', '-']).to_owned()),
            None if call.keyword("is_flag").is_some() => TurnOff::Itself,
            None => TurnOff::Word,
        };
        let default = call.keyword("default").map(|it| value_of(text, it));
        Some(default.and_then(|default| if_true(default, turn_off)))
    })
}

fn in_absl(text: &PythonText, name: &str) -> Declared {
    ["DEFINE_bool", "DEFINE_boolean"].iter().flat_map(|it| text.calls(it)).find_map(|call| {
        let argument = |key, at: usize| call.keyword(key).or(call.positional.get(at).copied());
        let flag = plain_string(argument("name", 0)?).filter(|flag| plain(flag) == name)?;
        let default = value_of(text, argument("default", 1)?);
        Some(if_true(default, TurnOff::Flag(format!("no{flag}"))))
    })
}

/// Looks at the parameters and the fields called `name`. Those of the functions and classes that
/// are `parsed` decide, or else all must agree.
fn in_fields(text: &PythonText, name: &str, prefix: Option<&str>, parsed: &[&str]) -> Declared {
    // An option of a nested dataclass is named like `model.bias`.
    let (outer, field) =
        name.rsplit_once('.').map_or(("", name), |(it, field)| (&name[..=it.len()], field));
    let mut all = text.declarations();
    all.retain(|it| it.name == field);
    let is_parsed = outer.is_empty() && all.iter().any(|it| parsed.contains(&it.owner));
    if is_parsed {
        all.retain(|it| parsed.contains(&it.owner));
    }
    let default_of = |Declaration { default, .. }: &Declaration<'_>| {
        // The default may be inside a call, as in `field(default=True)` and `Option(True)`.
        let inner = PythonText::new(default);
        let call =
            ["field", "Field", "Option"].iter().find_map(|it| inner.calls(it).into_iter().next());
        let Some(call) = call else { return value_of(text, default).to_owned() };
        let literal = call.keyword("default").or(call.positional.first().copied());
        value_of(text, literal.unwrap_or("None")).to_owned()
    };
    let defaults: Vec<String> = all.iter().map(default_of).collect();
    if is_parsed && defaults.iter().any(|default| is_computed(default)) {
        return Some(Some(TurnOff::Unknown));
    }
    let turn_off = match prefix {
        Some("no-") => TurnOff::Flag(format!("{outer}no-{field}").replace('_', "-")),
        Some(prefix) => TurnOff::Flag(format!("{outer}{prefix}{field}")),
        None => TurnOff::Word,
    };
    (!all.is_empty()).then(|| defaults.iter().all(|it| it == "True").then_some(turn_off))
}

fn names_in(call: Call<'_>) -> impl Iterator<Item = &str> {
    call.positional.into_iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'))
}

/// Returns the long options that a call declares, without their dashes.
fn flags<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a str> {
    call.positional.iter().filter_map(|it| plain_string(it)?.strip_prefix("--"))
}

fn action<'a>(call: &Call<'a>) -> Option<&'a str> {
    call.keyword("action").map(|action| plain_string(action).unwrap_or(action))
}

/// Returns the name of the setting that an argparse option changes.
fn destination(call: &Call<'_>) -> Option<String> {
    call.keyword("dest").and_then(plain_string).or_else(|| flags(call).next()).map(plain)
}

fn starts_true(call: &Call<'_>) -> bool {
    call.keyword("default").map_or(action(call) == Some("store_false"), is_true)
}

fn is_true(expression: &str) -> bool {
    plain_string(expression).unwrap_or(expression).eq_ignore_ascii_case("true")
}

fn if_true(default: &str, turn_off: TurnOff) -> Option<TurnOff> {
    if is_computed(default) { Some(TurnOff::Unknown) } else { is_true(default).then_some(turn_off) }
}

/// Whether only running the program tells an expression's value.
fn is_computed(expression: &str) -> bool {
    plain_string(expression).is_none()
        && !["True", "False", "None", "0", "...", "argparse.SUPPRESS", "SUPPRESS"]
            .contains(&expression)
}

/// Whether an argparse option needs no word.
fn is_switch(call: &Call<'_>) -> bool {
    action(call).is_some_and(|it| it == "store_true" || it.ends_with("BooleanOptionalAction"))
        || call.keyword("const").is_some_and(is_true)
}

fn is_negation(name: &str) -> bool {
    NEGATIONS.iter().any(|word| name.strip_prefix(word).is_some_and(|it| it.starts_with('_')))
}

/// Returns what the file assigns to a constant, and any other expression as it is.
fn value_of<'a>(text: &'a PythonText, expression: &'a str) -> &'a str {
    let assigned = |statement: &'a str| {
        let (left, value) = statement.split_once('=')?;
        (left.split(':').next()?.trim_end() == expression).then(|| value.trim())
    };
    text.statements().into_iter().find_map(assigned).unwrap_or(expression)
}

fn plain(name: &str) -> String {
    name.replace('-', "_")
}
