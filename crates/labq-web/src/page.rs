//! The page as one HTML text, with a policy that lets only its own script and style act.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use labq_view::chart::PALETTE;
use sha2::{Digest, Sha256};

/// Joins files of one kind into one text, so that the scripts are one module and see each other's
/// names.
macro_rules! joined {
    ($kind:literal: $($name:literal),*) => {
        concat!($(include_str!(concat!("../page/", $name, ".", $kind))),*)
    };
}

const SHARED: &str = joined!("js": "dom", "words", "filter", "table", "axis", "chart",
    "question", "results_table", "effects", "search", "results", "app");
const LIVE: &str = joined!("js": "runs", "log", "run", "hosts", "live");
const REPORT: &str = joined!("js": "report");
const STYLE: &str = joined!("css": "frame", "pieces", "chart", "views");
const FRAME: &str = include_str!("../page/index.html");

/// A complete web page.
#[derive(Debug)]
pub struct Page {
    pub html: String,
    /// The Content-Security-Policy, which the HTML also holds.
    pub policy: String,
}

impl Page {
    /// Returns the page that gets its data from the server.
    pub fn live() -> Self {
        Self::new(LIVE, "; connect-src 'self'", "null")
    }

    /// Returns the static page, with `json` embedded as its data.
    pub fn report(json: &str) -> Self {
        Self::new(REPORT, "", json)
    }

    /// Builds a page. `allowance` is added to the end of its Content-Security-Policy.
    fn new(own_script: &str, allowance: &str, json: &str) -> Self {
        let colour = |(slot, [r, g, b]): (usize, &[u8; 3])| {
            // Pointing at a row of the table highlights its curve.
            format!(
                ".slot{slot} {{ --hue: rgb({r} {g} {b}); }}\n\
                 .pair:has(tr:hover .slot{slot}) .chart [class*=slot]:not(.slot{slot}) \
                 {{ opacity: 0.2; }}\n"
            )
        };
        let style = STYLE.to_owned() + &PALETTE.iter().enumerate().map(colour).collect::<String>();
        let script = format!("const COLOURS = {};\n{SHARED}{own_script}", PALETTE.len());
        let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
        let policy = format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; \
             base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'{allowance}",
            hash(&script),
            hash(&style),
        );
        // The data goes in last, so that nothing in it is taken for a placeholder. With `<`
        // escaped, it cannot end its element.
        let html = FRAME
            .replacen("@policy@", &policy, 1)
            .replacen("@style@", &style, 1)
            .replacen("@script@", &script, 1)
            .replacen("@data@", &json.replace('<', r"\u003c"), 1);
        Self { html, policy }
    }
}
