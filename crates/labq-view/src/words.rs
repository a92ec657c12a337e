//! Splits the name of a metric or a parameter into words.

/// Splits a name into words in lower case: `valMSELoss_top5` has `val`, `mse`, `loss`, `top` and
/// `5`.
pub fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for part in name.split(|letter: char| !letter.is_alphanumeric()) {
        let letters: Vec<char> = part.chars().collect();
        let mut start = 0;
        for end in 1..=letters.len() {
            if end == letters.len() || starts_word(&letters, end) {
                words.push(letters[start..end].iter().collect::<String>().to_lowercase());
                start = end;
            }
        }
    }
    words
}

fn starts_word(letters: &[char], at: usize) -> bool {
    let (before, letter) = (letters[at - 1], letters[at]);
    let lower_case_follows = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
    before.is_numeric() != letter.is_numeric()
        || (letter.is_uppercase() && (before.is_lowercase() || lower_case_follows))
}

/// Returns whether a word is in a list of words with white space between them.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}
