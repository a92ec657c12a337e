//! Takes apart one expression of a program, going only by its quotes and brackets.

/// One call in an expression, such as `root.glob("*.pt")`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Call<'a> {
    /// All of it, as it is written.
    pub text: &'a str,
    /// What stands before the dot, if anything does.
    pub receiver: &'a str,
    pub name: &'a str,
    arguments: &'a str,
}

impl<'a> Call<'a> {
    pub fn arguments(&self) -> Vec<Argument<'a>> {
        let all = split(self.arguments, ",").into_iter().filter(|it| !it.is_empty());
        all.map(Argument::from).collect()
    }

    pub fn first_value(&self) -> Option<&'a str> {
        self.arguments().first().map(|it| it.value)
    }
}

/// An argument of a call, or a parameter with its default.
#[derive(Debug, Clone, Copy)]
pub(super) struct Argument<'a> {
    pub keyword: Option<&'a str>,
    pub value: &'a str,
}

impl<'a> From<&'a str> for Argument<'a> {
    fn from(text: &'a str) -> Self {
        match split(text, "=")[..] {
            [keyword, value] => Self { keyword: Some(keyword), value },
            _ => Self { keyword: None, value: text },
        }
    }
}

/// Splits at a separator that is outside all quotes and brackets, and trims the parts.
pub(super) fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    if !text.contains(separator) {
        return vec![text.trim()];
    }
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, character) in unquoted(text) {
        match character {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(text[start..at].trim());
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// Returns the calls in the order in which they end, so the outermost comes last.
pub(super) fn calls(text: &str) -> Vec<Call<'_>> {
    // Each open bracket, with the start of the term that it belongs to.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut found, mut start) = (Vec::new(), 0);
    for (at, character) in unquoted(text) {
        match character {
            '(' | '[' | '{' => {
                open.push((start, at));
                start = at + 1;
            }
            ')' | ']' | '}' => {
                let Some((term, bracket)) = open.pop() else { continue };
                let head = &text[term..bracket];
                let (receiver, name) = head.rsplit_once('.').unwrap_or(("", head));
                if character == ')' && is_name(name) {
                    let arguments = &text[bracket + 1..at];
                    found.push(Call { text: &text[term..=at], receiver, name, arguments });
                }
                start = term;
            }
            _ if is_in_name(character) || character == '.' => {}
            _ => start = at + character.len_utf8(),
        }
    }
    found
}

/// Returns the text between the quotes, if an expression is a string. A prefix such as `f` is dropped.
pub(super) fn string(text: &str) -> Option<&str> {
    let text = text.trim_start_matches(['f', 'r']);
    let is_one = unquoted(text).next().is_none() && !text.is_empty();
    is_one.then(|| text.trim_matches(['"', '\'']))
}

/// Returns a line up to its comment.
pub(super) fn without_comment(line: &str) -> &str {
    if !line.contains('#') {
        return line;
    }
    unquoted(line).find(|(_, it)| *it == '#').map_or(line, |(at, _)| &line[..at])
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_in_name)
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Returns the characters outside strings, with their positions.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter(move |&(_, character)| {
        let is_code = quote.is_none() && !matches!(character, '"' | '\'');
        if quote.is_none() && !is_code {
            quote = Some(character);
        } else if quote == Some(character) && !is_escaped {
            quote = None;
        }
        is_escaped = character == '\\' && !is_escaped;
        is_code
    })
}

#[test]
fn a_call_has_its_receiver_and_its_arguments() {
    let all = calls("if not (root / 'a(,').exists() and os.path.isdir(join(a, b='\\''), c == 1):");
    let names = Vec::from_iter(all.iter().map(|it| (it.receiver, it.name)));
    assert_eq!(names, [("(root / 'a(,')", "exists"), ("", "join"), ("os.path", "isdir")]);
    let keywords = |at: usize| Vec::from_iter(all[at].arguments().iter().map(|it| it.keyword));
    assert_eq!([keywords(1), keywords(2)], [[None, Some("b")], [None, None]]);
}
