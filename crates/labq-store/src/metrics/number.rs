//! Numbers as programs print them and as spreadsheets save them.

/// Parses the number at the start of some output, without what `\S+` takes along after it.
pub fn in_output(bytes: &[u8]) -> Option<f64> {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]);
    let mut groups = unwrapped(&text).trim_start().split(',');
    let first = groups.next()?;
    let thousands = groups.take_while(|group| is_thousands(first, group));
    let text: String = [first].into_iter().chain(thousands).collect();
    (1..=text.len()).rev().find_map(|end| text.get(..end)?.parse().ok())
}

/// Parses a whole cell. A spreadsheet that parts its cells with semicolons writes `0,5` for a half.
/// Elsewhere `1,234` could mean two things, and is no number.
pub fn in_cell(cell: &str, delimiter: u8) -> Option<f64> {
    let cell = cell.trim_matches('"').trim_end_matches('%').trim_end();
    let cell = if cell.starts_with("tensor(") { unwrapped(cell) } else { cell };
    let Some((whole, rest)) = cell.split_once(',') else { return cell.parse().ok() };
    let is_grouped = rest.split(',').all(|group| is_thousands(whole, group));
    if is_grouped && rest.contains([',', '.']) {
        cell.replace(',', "").parse().ok()
    } else if delimiter == b';' || !is_grouped {
        format!("{whole}.{rest}").parse().ok()
    } else {
        None
    }
}

/// Returns the first argument of a call such as `tensor(0.5, device='cuda:0')`, and other text as
/// it is.
fn unwrapped(text: &str) -> &str {
    match text.split_once('(') {
        Some((name, inner)) if name.starts_with(char::is_alphabetic) => {
            inner.split([',', ')']).next().unwrap_or(inner)
        }
        _ => text,
    }
}

/// Whether the comma before `group` can mark thousands, in a number that begins with `first`.
fn is_thousands(first: &str, group: &str) -> bool {
    !first.contains('.')
        && first.trim_start_matches('-') != "0"
        && group.bytes().take_while(u8::is_ascii_digit).count() == 3
}
