//! Making the absolute paths in a manifest follow their data.
//!
//! Only the starts of paths are replaced, so all else stays as it was written, in any format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::UserError;
use crate::encoding::decode;

/// Pairs of a folder as manifests name it, and where that folder is now.
pub type PathMoves = Vec<(PathBuf, PathBuf)>;

/// Returns the new content of a manifest, and how many paths have changed. `name` tells the format.
pub fn rewrite(
    name: &Path,
    content: &[u8],
    moves: &PathMoves,
) -> Result<(Vec<u8>, usize), UserError> {
    // `echo >>` leaves an odd byte at the end of UTF-16.
    let (pairs, odd_byte) = content.as_chunks::<2>();
    let file = decode(pairs.as_flattened());
    if file.is_utf16() && !file.has_errors {
        let (bytes, changed) = rewrite(name, file.text.as_bytes(), moves)?;
        let text = format!("\u{feff}{}", String::from_utf8_lossy(&bytes));
        return Ok(([&file.encode(&text), odd_byte].concat(), changed));
    }
    if content.contains(&0) {
        return Err(UserError::new(
            format!("{} is not text, so its paths cannot be rewritten", name.display()),
            "name only JSON, YAML, CSV or plain lists in `rewrite`, and none that is compressed",
        ));
    }
    let extension = name.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut spellings: Vec<(String, String)> = Vec::new();
    for (from, to) in moves {
        let [from, to] = [from, to].map(|path| path.to_string_lossy().into_owned());
        for from in unicode_variants(&from) {
            spellings.extend(
                format_spellings(&extension, &from)
                    .into_iter()
                    .zip(format_spellings(&extension, &to)),
            );
        }
    }
    spellings.retain(|(from, _)| from.len() > 1);
    spellings.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));

    let mut result = Vec::with_capacity(content.len());
    let mut at = 0;
    let mut changed = 0;
    while let Some(&byte) = content.get(at) {
        let (before, rest) = content.split_at(at);
        let matches_here = |(from, _): &&(String, String)| {
            rest.strip_prefix(from.as_bytes()).is_some_and(ends_name) && may_start_path(before)
        };
        match spellings.iter().find(matches_here) {
            Some((from, to)) => {
                check_needs_no_quotes(name, &extension, from, to)?;
                result.extend(to.as_bytes());
                at += from.len();
                changed += 1;
            }
            None => {
                result.push(byte);
                at += 1;
            }
        }
    }
    Ok((result, changed))
}

/// Returns the ways in which a path's accents may be encoded. A Mac can list `é` as an `e` and an
/// accent, where the keyboard gives one letter. A path may be typed up to any folder, and listed
/// from there on.
fn unicode_variants(path: &str) -> BTreeSet<String> {
    let cuts = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    let mixed = cuts.map(|at| path[..at].nfc().chain(path[at..].nfd()).collect());
    mixed.chain([path.to_owned()]).collect()
}

/// Returns the ways in which a file format may write a path.
fn format_spellings(extension: &str, path: &str) -> Vec<String> {
    match extension {
        "yaml" | "yml" => vec![path.to_owned(), yaml_escaped(path)],
        _ if extension.contains("json") => json_spellings(path).into(),
        _ => vec![path.to_owned()],
    }
}

/// Returns the ways in which JSON may write a path. Python escapes all that is not ASCII, and
/// pandas every slash too.
fn json_spellings(path: &str) -> [String; 4] {
    let quoted = serde_json::Value::from(path).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let ascii: String = plain.encode_utf16().map(escape).collect();
    [plain.replace('/', "\\/"), ascii.replace('/', "\\/"), plain.to_owned(), ascii]
}

/// Escapes a path as PyYAML does unless it is told to allow Unicode.
fn yaml_escaped(path: &str) -> String {
    let escape = |character: char| match u32::from(character) {
        ..0x80 => character.to_string(),
        code @ ..0x100 => format!("\\x{code:02X}"),
        code @ ..0x10000 => format!("\\u{code:04X}"),
        code => format!("\\U{code:08X}"),
    };
    path.chars().map(escape).collect()
}

/// Whether a path may start after these bytes. `/mnt/data` must not match in `/backup/mnt/data`.
fn may_start_path(before: &[u8]) -> bool {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-~/".contains(byte);
    let is_after_blank = before == "\u{feff}".as_bytes() || before.ends_with("\u{a0}".as_bytes());
    is_after_blank
        || before.ends_with(b"file://")
        || before.last().is_none_or(|byte| byte.is_ascii() && !is_in_name(byte))
}

/// Whether a name ends before these bytes. `/mnt/data` must not match in `/mnt/data2`, nor in
/// `/mnt/data 2/x`.
fn ends_name(rest: &[u8]) -> bool {
    let next = rest.iter().position(|&byte| byte != b' ').map(|at| (at, rest[at]));
    match next {
        None | Some((0, b'/' | b'\\' | b'"' | b'\'' | b';' | b'|')) => true,
        Some((_, byte)) => b",]}#\t\r\n".contains(&byte),
    }
}

/// Fails if the new path adds a character that the format would have to quote. Quoting depends on
/// the whole value, which is not known here.
fn check_needs_no_quotes(
    name: &Path,
    extension: &str,
    from: &str,
    to: &str,
) -> Result<(), UserError> {
    let special: &[&str] = match extension {
        "csv" | "tsv" => &[",", ";", "\"", "\t"],
        "yaml" | "yml" => &[",", "\"", "'", "\\", ": ", " #", "[", "]", "{", "}"],
        _ => &[],
    };
    match special.iter().find(|sign| to.contains(**sign) && !from.contains(**sign)) {
        None => Ok(()),
        Some(sign) => Err(UserError::new(
            format!("the `{sign}` in {to} would change the meaning of {}", name.display()),
            "rename that folder",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(name: &str, text: &str) -> String {
        let moves = vec![("/d/é".into(), "/new".into()), ("/d/é/in".into(), "/in\"ner".into())];
        String::from_utf8(rewrite(name.as_ref(), text.as_bytes(), &moves).unwrap().0).unwrap()
    }

    #[test]
    fn only_whole_folders_at_the_start_of_a_path_move() {
        let kept = "/d/é2/a\n/d/é 2/a\n/backup/d/é/a\n";
        assert_eq!(moved("list", kept), kept);
        let list = "\u{feff}/d/é/a 1\r\n/d/é\r\nfile:///d/é/b";
        assert_eq!(moved("list", list), "\u{feff}/new/a 1\r\n/new\r\nfile:///new/b");
        assert_eq!(moved("m.yaml", "root: /d/é  # here\n"), "root: /new  # here\n");
        assert_eq!(moved("m.csv", "1,/d/é/a,\"/d/é\""), "1,/new/a,\"/new\"");
    }

    #[test]
    fn accents_may_be_apart_from_any_folder_on() {
        let moves = vec![("/é/è".into(), "/new".into())];
        let list = "/é/è/a\n/é/e\u{300}/b\n/e\u{301}/e\u{300}/c";
        let rewritten = rewrite("list".as_ref(), list.as_bytes(), &moves).unwrap();
        assert_eq!(rewritten, (b"/new/a\n/new/b\n/new/c".to_vec(), 3));
    }

    #[test]
    fn json_keeps_its_escapes_and_the_longest_folder_wins() {
        let json = r#"["/d/\u00e9/a", "\/d\/\u00e9\/b", "/d/é/in/c"]"#;
        assert_eq!(moved("m.JSON", json), r#"["/new/a", "\/new\/b", "/in\"ner/c"]"#);
    }

    #[test]
    fn utf16_stays_so_and_what_would_be_spoilt_is_refused() {
        let encode = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let moves = vec![("/d".into(), "/a,b".into())];
        let rewritten = rewrite("list".as_ref(), &encode("\u{feff}/d/x"), &moves).unwrap();
        assert_eq!(rewritten, (encode("\u{feff}/a,b/x"), 1));
        let odd = [encode("\u{feff}x"), b"\n".to_vec()].concat();
        assert_eq!(rewrite("list".as_ref(), &odd, &moves), Ok((odd, 0)));
        assert!(rewrite("m.csv".as_ref(), b"/d/x", &moves).is_err());
        assert!(rewrite("m.gz".as_ref(), b"\x1f\x8b\0", &moves).is_err());
    }
}
