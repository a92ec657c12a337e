//! Replaces absolute paths in a command with other paths.

use std::path::{Path, PathBuf};

use labq_core::code::Code;
use labq_core::shell::script_follows;
use labq_core::text::single_quoted;

/// Whether a character separates the words of a command.
pub fn is_separator(character: char) -> bool {
    character.is_whitespace() || "\"';&|()=".contains(character)
}

/// Makes a command start the scripts in the work copy, where it names those in the project.
pub fn with_copied_scripts(argv: Vec<String>, code: &Code, work: &Path) -> Vec<String> {
    if code.scripts.is_empty() {
        return argv;
    }
    let to_copy = |(full, inside): (&String, &String)| (full.clone(), work.join(inside));
    replace(&argv, &code.scripts.iter().map(to_copy).collect::<Vec<_>>())
}

/// Replaces paths in a command. Each move holds a file or folder, and the path that replaces it.
pub fn replace(argv: &[String], moves: &[(String, PathBuf)]) -> Vec<String> {
    let moved = |word: &str| {
        moves.iter().find_map(|(from, to)| {
            let rest = word.strip_prefix(from.as_str())?;
            (rest.is_empty() || rest.starts_with('/')).then(|| format!("{}{rest}", to.display()))
        })
    };
    let replace_in_argument = |(position, text): (usize, &String)| {
        let is_script = position > 0 && script_follows(&argv[..position]);
        if !is_script && let Some(whole) = moved(text) {
            return whole;
        }
        let mut result = String::new();
        let mut quote = None;
        for chunk in text.split_inclusive(is_separator) {
            let word = chunk.trim_end_matches(is_separator);
            match moved(word) {
                Some(path) if is_script => result += &quoted_within(&path, quote),
                Some(path) => result += &path,
                None => result += word,
            }
            result += &chunk[word.len()..];
            quote = match (quote, chunk.chars().last()) {
                (None, Some(mark @ ('"' | '\''))) => Some(mark),
                (Some(open), Some(mark)) if open == mark => None,
                _ => quote,
            };
        }
        result
    };
    argv.iter().enumerate().map(replace_in_argument).collect()
}

/// Quotes a path for a position in a shell script at which `quote` is open.
fn quoted_within(path: &str, quote: Option<char>) -> String {
    if path.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) {
        return path.to_owned();
    }
    let mark = quote.map(String::from).unwrap_or_default();
    format!("{mark}{}{mark}", single_quoted(path))
}

#[cfg(test)]
mod tests {
    use super::replace;

    #[test]
    fn a_path_is_replaced_as_a_whole_word_and_quoted_for_its_place() {
        let moves = [("/p/a.sh".to_owned(), "/my copy/a.sh".into())];
        let replaced = |argv: [&str; 3]| replace(&argv.map(str::to_owned), &moves);
        assert_eq!(
            replaced(["/p/a.sh", "--then=/p/a.sh", "/p/a.shx"]),
            ["/my copy/a.sh", "--then=/my copy/a.sh", "/p/a.shx"]
        );
        assert_eq!(
            replaced(["sh", "-c", r#"/p/a.sh && . "/p/a.sh""#])[2],
            r#"'/my copy/a.sh' && . ""'/my copy/a.sh'"""#
        );
    }
}
