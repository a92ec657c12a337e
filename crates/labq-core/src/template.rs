//! `{name}` placeholders. Only known names are replaced, so `${HOME}` and `awk '{print}'` pass
//! through.

/// A part of a template: literal text, or the name in a placeholder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

/// Whether the text can be the name of a placeholder.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(is_name_char)
}

/// Whether a placeholder is `{name}` or `{--name}`. In the second, a dash and an underscore count
/// as the same.
pub fn stands_for(placeholder: &str, name: &str) -> bool {
    match placeholder.strip_prefix("--") {
        Some(option) => option.replace('-', "_") == name.replace('-', "_"),
        None => placeholder == name,
    }
}

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// Splits a template at its known placeholders. `{{name}}` stands for a literal `{name}`.
pub fn split(template: &str, known: impl Fn(&str) -> bool) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut taken = 0;
    for (open, _) in template.match_indices('{') {
        let before = &template[..open];
        let after = &template[open + 1..];
        let name = &after[..after.find(|c| !is_name_char(c)).unwrap_or(after.len())];
        let end = open + name.len() + 2;
        let closed = after[name.len()..].starts_with('}');
        let is_placeholder = is_name(name.strip_prefix("--").unwrap_or(name));
        if !closed || !is_placeholder || before.ends_with('$') || !known(name) {
            continue;
        }
        if before.ends_with('{') && template[end..].starts_with('}') {
            tokens.extend([
                Token::Text(&template[taken..open - 1]),
                Token::Text(&template[open..end]),
            ]);
            taken = end + 1;
        } else {
            tokens.extend([Token::Text(&template[taken..open]), Token::Placeholder(name)]);
            taken = end;
        }
    }
    tokens.push(Token::Text(&template[taken..]));
    tokens
}

/// Returns every name in braces, known or not.
pub fn names(template: &str) -> impl Iterator<Item = &str> {
    split(template, |_| true).into_iter().filter_map(|token| match token {
        Token::Placeholder(name) => Some(name),
        Token::Text(_) => None,
    })
}

/// Replaces placeholders in one pass, so that braces inside a value are left alone.
pub fn fill(template: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    split(template, |name| lookup(name).is_some())
        .into_iter()
        .map(|token| match token {
            Token::Text(text) => text.to_owned(),
            Token::Placeholder(name) => lookup(name).unwrap_or_default(),
        })
        .collect()
}

/// Replaces the placeholders in one argument. One with several values splits it, as `"$@"` would,
/// and an argument that is only placeholders without values is left out.
pub fn fill_words(template: &str, lookup: impl Fn(&str) -> Option<Vec<String>>) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut has_value = false;
    for token in split(template, |name| lookup(name).is_some()) {
        match token {
            Token::Text(text) => word.push_str(text),
            Token::Placeholder(name) => {
                for (position, value) in lookup(name).iter().flatten().enumerate() {
                    if position > 0 {
                        words.push(std::mem::take(&mut word));
                    }
                    word.push_str(value);
                    has_value = true;
                }
            }
        }
    }
    if has_value || !word.is_empty() || template.is_empty() {
        words.push(word);
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_replaced() {
        let filled = |template| fill(template, |name| (name == "x").then(|| "{x}!".to_owned()));
        assert_eq!(filled("a{x}b{x}"), "a{x}!b{x}!");
        assert_eq!(filled("${x} {y} {print $1} {} {x"), "${x} {y} {print $1} {} {x");
        assert_eq!(filled("{{x}} {{y}}"), "{x} {{y}}");
        assert_eq!(filled(r#"{"a":{"b":{x}}}"#), r#"{"a":{"b":{x}!}}"#);
    }
}
