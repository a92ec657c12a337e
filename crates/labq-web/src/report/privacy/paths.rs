//! Finds paths in a text, and leaves of each only what can name nobody.

use labq_core::UserError;
use labq_view::words::{is_among, words};
use regex::{Captures, Regex};

use super::regex;

/// Matches a path that starts at the root, a home, a variable, a drive or a parent, also behind a
/// host or a scheme. It goes on over spaces as long as more of a path follows.
const ROOTED: &str = r#"(?x)
    (?<before> ^ | [^\w./~…)\]<] | \s-\w | [\w.][_/])
    (?<path>
        (?: (?:[\w.+-]+@)? [\w.+-]+: (?:[\w.-]+)?? | ~[\w.-]* | \$\{?\w+\}? | (?:\./)*\.\. )?
        (?: [/\\] | %2[fF] ) [^\s,;'"]+ (?: (?:\ \w[\w.-]*)+ / [^\s,;'"]+ )* )"#;
/// Matches a path in quotes, which may have spaces.
const QUOTED: &str = r#"(?<before>['"])(?<path>~?/[^'"]+)"#;
/// Matches a path by its first folder, if it has lost its first slash or is joined to a word.
const UNROOTED: &str = r#"(?x)
    (?<before> ^ | [^\w…] )
    (?<path> (?i: home\d* | users | scratch\d* | mnt | nfs | gpfs | lustre | srv | volumes )
        [/\\] [^\s,;'"]+ )"#;

/// The last name of a path may be a user's, a patient's or a host's. It is shown only if it is made
/// of these words, single letters and numbers.
const COMMON_WORDS: &str = "
    data dataset datasets set sets train training val valid validation dev test testing eval
    raw clean cleaned processed preprocessed augmented small medium large base full tiny new old
    image images img scan scans label labels mask masks text texts audio video videos reads corpus
    input inputs output outputs out result results log logs run runs cache tmp fold split part
    model models weights checkpoint checkpoints ckpt best last final init pretrained epoch step
    config configs vocab embeddings features mnist cifar imagenet coco resnet vit bert gpt unet
    pt pth bin safetensors npy npz pkl csv tsv json jsonl yaml yml toml txt nii gz tar zip parquet";

/// The patterns that find paths in a text.
#[derive(Debug)]
pub struct Paths([Regex; 3]);

impl Paths {
    pub fn new() -> Result<Self, UserError> {
        Ok(Self([regex(QUOTED)?, regex(ROOTED)?, regex(UNROOTED)?]))
    }

    /// Returns `text` with each path in it shortened.
    pub fn shorten(&self, text: &str) -> String {
        if is_whole_path(text) {
            return shortened(text);
        }
        let shorten =
            |found: &Captures<'_>| format!("{}{}", &found["before"], shortened(&found["path"]));
        let mut text = text.to_owned();
        for pattern in &self.0 {
            text = pattern.replace_all(&text, shorten).into_owned();
        }
        text
    }
}

/// Returns whether a value is nothing but a path, which may then have spaces in it.
pub fn is_whole_path(text: &str) -> bool {
    text.starts_with('/') || text.starts_with("~/")
}

/// Replaces a path with `…`, keeping its scheme, or its last name if that identifies nobody.
pub fn shortened(path: &str) -> String {
    let path = path.replace("%2F", "/").replace("%2f", "/");
    let names: Vec<&str> = path.split(['/', '\\']).filter(|name| !name.is_empty()).collect();
    let is_common = |word: &String| {
        word.len() == 1
            || is_among(word, COMMON_WORDS)
            || (word.len() < 4 && word.parse::<u32>().is_ok())
    };
    match names[..] {
        [] => path,
        [scheme, ..] if path.contains("://") && scheme.ends_with(':') => format!("{scheme}//…"),
        [.., above, last]
            if !is_among(&above.to_lowercase(), "home users scratch")
                && words(last).iter().all(is_common) =>
        {
            format!("…/{last}")
        }
        _ => "…".to_owned(),
    }
}

/// Returns the users whose homes a text names, as in `/home/ada`.
pub fn users_in(text: &str) -> Vec<String> {
    let names: Vec<&str> = text.split(['/', '\\']).collect();
    let homes = names.windows(2).filter(|pair| ["home", "Users"].contains(&pair[0]));
    let user = |pair: &[&str]| {
        pair[1].chars().take_while(|&c| c.is_alphanumeric() || "._-".contains(c)).collect()
    };
    homes.map(user).collect()
}
