//! `{name}` placeholders. Only known names are replaced, so `${HOME}` and `awk '{print}'` pass
//! through.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(is_name_char)
}

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// Splits a template at its known placeholders. `{{name}}` stands for a literal `{name}`.
pub fn split(template: &str, known: impl Fn(&str) -> bool) -> Vec<Token<'_>> {
    let mut pieces = Vec::new();
    let mut taken = 0;
    for (open, _) in template.match_indices('{') {
        let (before, after) = (&template[..open], &template[open + 1..]);
        let name = &after[..after.find(|c| !is_name_char(c)).unwrap_or(after.len())];
        let end = open + name.len() + 2;
        let closed = after[name.len()..].starts_with('}');
        if !closed || !is_name(name) || before.ends_with('$') || !known(name) {
            continue;
        }
        if before.ends_with('{') && template[end..].starts_with('}') {
            pieces.extend([
                Token::Text(&template[taken..open - 1]),
                Token::Text(&template[open..end]),
            ]);
            taken = end + 1;
        } else {
            pieces.extend([Token::Text(&template[taken..open]), Token::Placeholder(name)]);
            taken = end;
        }
    }
    pieces.push(Token::Text(&template[taken..]));
    pieces
}

/// Every name in braces, known or not.
pub fn names(template: &str) -> impl Iterator<Item = &str> {
    split(template, |_| true).into_iter().filter_map(|piece| match piece {
        Token::Placeholder(name) => Some(name),
        Token::Text(_) => None,
    })
}

/// Replaces placeholders in one pass, so that braces inside a value are left alone.
pub fn fill(template: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    split(template, |name| lookup(name).is_some())
        .into_iter()
        .map(|piece| match piece {
            Token::Text(text) => text.to_owned(),
            Token::Placeholder(name) => lookup(name).unwrap_or_default(),
        })
        .collect()
}

/// For an argument. A placeholder with several values parts it, as `"$@"` would.
pub fn fill_words(template: &str, lookup: impl Fn(&str) -> Option<Vec<String>>) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    for piece in split(template, |name| lookup(name).is_some()) {
        match piece {
            Token::Text(text) => word.push_str(text),
            Token::Placeholder(name) => {
                for (position, value) in lookup(name).iter().flatten().enumerate() {
                    words.extend((position > 0).then(|| std::mem::take(&mut word)));
                    word.push_str(value);
                }
            }
        }
    }
    words.push(word);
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
