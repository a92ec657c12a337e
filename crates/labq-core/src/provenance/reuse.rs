//! Finds the files that a job makes only if they are missing, judged by its text.

use std::collections::BTreeSet;
use std::path::Path;

use super::Mentions;
use super::file_uses::{ASKING_CALLS, WRITE_MARKERS, assigned_name, statements, words};
use super::mentions::needs_quotes;

/// The tests with which a shell asks whether a file is there.
const ASKING_TESTS: [&str; 4] = ["-e", "-f", "-r", "-s"];
/// What follows a variable that is only the start of a path.
const PATH_GOES_ON: [&str; 4] = ["+", "/", ".with_", ".replace"];

/// Adds the paths that one file of a job both asks for and writes. `command` gives options their values.
pub(super) fn add_reused(mentions: &mut Mentions, file: &Path, text: &str, command: &str) {
    if needs_quotes(file) {
        add_from_program(mentions, text, command);
    } else {
        add_from_shell(mentions, text);
    }
}

fn add_from_program(mentions: &mut Mentions, text: &str, command: &str) {
    let all = statements(text, true);
    let (mut asked, mut written) = (BTreeSet::new(), BTreeSet::new());
    let mut follows_try = false;
    for statement in all.iter().map(|it| it.trim()).filter(|it| !it.is_empty()) {
        let has_any = |markers: &[&str]| markers.iter().any(|it| statement.contains(it));
        if has_any(&WRITE_MARKERS) && !has_any(&["load("]) {
            written.extend(operands(statement));
        } else if follows_try || statement.starts_with("try:") {
            asked.extend(operands(statement));
        }
        if has_any(&ASKING_CALLS) && !statement.starts_with("assert") {
            asked.extend(operands(statement.split(": ").next().unwrap_or(statement)));
        }
        follows_try = statement == "try:";
    }
    for operand in asked.intersection(&written) {
        let Operand::Variable(name) = operand else {
            operand.add_to(mentions);
            continue;
        };
        for statement in all.iter().filter(|it| assigned_name(it).as_deref() == Some(name)) {
            let value = statement.split("help=").next().unwrap_or(statement);
            let last = operands(value).into_iter().rfind(|it| matches!(it, Operand::Text(_)));
            last.inspect(|text| text.add_to(mentions));
        }
        let given = command.split([' ', '=', '\n']).filter(|word| !word.is_empty());
        let is_option =
            |word: &str| word.strip_prefix("--").is_some_and(|it| it.replace('-', "_") == *name);
        given.skip_while(|word| !is_option(word)).nth(1).inspect(|it| mentions.add_command(it));
    }
}

fn add_from_shell(mentions: &mut Mentions, text: &str) {
    let plain = text.replace(['"', '\'', ';'], " ");
    let all = Vec::from_iter(plain.split_whitespace());
    let asked = all.windows(2).filter(|pair| ASKING_TESTS.contains(&pair[0])).map(|pair| pair[1]);
    let written = plain.split('>').skip(1).filter_map(|rest| rest.split_whitespace().next());
    for path in BTreeSet::from_iter(asked).intersection(&written.collect()) {
        let variable = path.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
        match variable.filter(|name| words(name).eq([*name])) {
            Some(name) => {
                let text = text.replace(['"', '\''], "").replace(';', " ");
                let set = text.split_whitespace().filter_map(|word| word.split_once('='));
                set.filter(|(own, _)| *own == name).for_each(|(_, it)| mentions.add_command(it));
            }
            None => mentions.add_command(path),
        }
    }
}

/// What may stand for a whole path in a statement of a program.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operand<'a> {
    Text(&'a str),
    Variable(&'a str),
}

impl Operand<'_> {
    fn add_to(&self, mentions: &mut Mentions) {
        if let Self::Text(text) = self {
            mentions.add_command(text);
        }
    }
}

fn operands(statement: &str) -> Vec<Operand<'_>> {
    let mut found = Vec::new();
    for (index, part) in statement.split(['"', '\'']).enumerate() {
        if index % 2 == 1 {
            found.push(Operand::Text(part));
            continue;
        }
        let mut before = "";
        let mut rest = part;
        while let Some(word) = words(rest).next() {
            rest = rest.split_once(word).map_or("", |(_, after)| after);
            let goes_on = PATH_GOES_ON.iter().any(|it| rest.trim_start().starts_with(it));
            if !goes_on && (before, word) != ("os", "path") {
                found.push(Operand::Variable(word));
            }
            before = word;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reused(file: &str, text: &str) -> Vec<&'static str> {
        let mut mentions = Mentions::of_writes();
        add_reused(&mut mentions, Path::new(file), text, "python a.py --feature-file data/f.npy");
        let files = ["data/train.csv", "data/train.pkl", "data/f.npy", "data/f_3.npz"];
        files.into_iter().filter(|path| mentions.spells_out(Path::new(path))).collect()
    }

    #[test]
    fn a_file_that_is_made_only_if_it_is_missing() {
        let beside = "src = 'data/train.csv'\nkept = Path(src).with_suffix('.pkl')\n\
                      if kept.exists():\n  x = load(kept)\nelse:\n  dump(read(src), kept)";
        assert_eq!(reused("a.py", beside), ["data/train.pkl"]);
        let added = "src = 'data/train.csv'\nif not isfile(src + '.pkl'): dump(x, src + '.pkl')";
        assert_eq!(reused("a.py", added), ["data/train.pkl"]);
        let tried =
            "p = f'data/f_{n}.npz'\ntry:\n\n  x = np.load(p)\nexcept OSError:\n  np.savez(p)";
        assert_eq!(reused("a.py", tried), ["data/f_3.npz"]);
        let option = "if not os.path.exists(args.feature_file):\n  np.save(args.feature_file, x)";
        assert_eq!(reused("a.py", option), ["data/f.npy"]);
        assert_eq!(
            reused("a.sh", "F=\"data/f.npy\"; [ -s \"$F\" ] || make >\"$F\""),
            ["data/f.npy"]
        );
    }

    #[test]
    fn inputs_and_plain_outputs_are_not_reused() {
        let program = "path = 'data/train.csv'\nif not os.path.exists(path): sys.exit()\n\
                       np.save(os.path.join('data', 'f.npy'), x)\nnp.load('data/f.npy')";
        assert!(reused("a.py", program).is_empty());
        assert!(reused("a.sh", "[ -f data/train.csv ] || exit; sort > data/f.npy").is_empty());
    }
}
