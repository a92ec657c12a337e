//! Small pieces of wording that messages share.

/// Formats a number with its noun, as in `1 run` or `12,000 runs`.
pub fn count(number: impl TryInto<u128>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u128::MAX);
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}

/// Formats a number with commas between the thousands.
pub fn thousands(number: u128) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// Lists up to `limit` items and counts the rest, as in `a, b, c and 4 more`.
pub fn first_few(items: impl IntoIterator<Item = impl ToString>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {} more", shown.join(", "), thousands(more as u128)),
    }
}

/// Returns the known word that `typed` was most likely meant to be.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let tolerance = (length / 3).max(1);
    known
        .into_iter()
        // The edit distance is at least the difference in length, and is slow to compute.
        .filter(|word| word.chars().count().abs_diff(length) <= tolerance)
        .map(|word| (strsim::damerau_levenshtein(&typed, &word.to_lowercase()), word))
        // Any two single letters are one edit apart, which says nothing.
        .filter(|&(distance, word)| distance <= tolerance && distance < word.chars().count())
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, word)| word)
}

/// Returns a hint for an unknown name: the likely name, or else the choices.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match closest(typed, known.iter().copied()) {
        Some(word) => format!("did you mean `{word}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("the choices are {}", first_few(known, 20)),
    }
}

/// Escapes control characters, so that a value cannot drive the terminal or break a table.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Quotes text as one word for a POSIX shell.
pub fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The first few lines of a program's complaint, as one printable line.
pub fn one_line(words: &str) -> String {
    let lines = words.lines().map(str::trim).filter(|line| !line.is_empty());
    printable(&lines.take(12).collect::<Vec<_>>().join(" / "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_read_naturally() {
        assert_eq!(count(1, "run"), "1 run");
        assert_eq!(count(1_234_567, "run"), "1,234,567 runs");
        assert_eq!(first_few(1..=5, 2), "1, 2 and 3 more");
    }

    #[test]
    fn only_near_words_are_suggested() {
        assert_eq!(closest("comand", ["command", "cpus"]), Some("command"));
        assert_eq!(closest("LR", ["lr"]), Some("lr"));
        assert_eq!(closest("print", ["lr", "fold"]), None);
        assert_eq!(closest("y", ["x"]), None);
    }
}
