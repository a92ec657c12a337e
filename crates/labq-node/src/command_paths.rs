//! Putting other paths in the place of some that a command names in full.

use std::path::{Path, PathBuf};

use labq_core::code::Code;

pub fn separates(character: char) -> bool {
    character.is_whitespace() || "\"';&|()=".contains(character)
}

/// Has a command start the copy's scripts, where it names the project's own.
pub fn with_copied_scripts(argv: Vec<String>, code: &Code, work: &Path) -> Vec<String> {
    if code.scripts.is_empty() {
        return argv;
    }
    let to_copy = |(full, inside): (&String, &String)| (full.clone(), work.join(inside));
    replace(&argv, &code.scripts.iter().map(to_copy).collect::<Vec<_>>())
}

/// Each move has a file or folder, and what is to stand in its place.
pub fn replace(argv: &[String], moves: &[(String, PathBuf)]) -> Vec<String> {
    let moved = |word: &str| {
        moves.iter().find_map(|(from, to)| {
            let rest = word.strip_prefix(from.as_str())?;
            (rest.is_empty() || rest.starts_with('/')).then(|| format!("{}{rest}", to.display()))
        })
    };
    let in_argument = |(position, text): (usize, &String)| {
        let is_script = position > 0 && labq_core::shell::script_follows(&argv[..position]);
        if !is_script && let Some(whole) = moved(text) {
            return whole;
        }
        let (mut result, mut quote) = (String::new(), None);
        for piece in text.split_inclusive(separates) {
            let word = piece.trim_end_matches(separates);
            match moved(word) {
                Some(path) if is_script => result += &quoted_within(&path, quote),
                Some(path) => result += &path,
                None => result += word,
            }
            result += &piece[word.len()..];
            quote = match (quote, piece.chars().last()) {
                (None, Some(mark @ ('"' | '\''))) => Some(mark),
                (Some(open), Some(mark)) if open == mark => None,
                _ => quote,
            };
        }
        result
    };
    argv.iter().enumerate().map(in_argument).collect()
}

/// A path for a place in a shell script at which this quote is open.
fn quoted_within(path: &str, quote: Option<char>) -> String {
    if path.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) {
        return path.to_owned();
    }
    let mark = quote.map(String::from).unwrap_or_default();
    format!("{mark}{}{mark}", labq_core::text::single_quoted(path))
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
