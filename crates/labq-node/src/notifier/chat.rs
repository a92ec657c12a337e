//! The body that each chat's webhook wants. Nothing in it is markup or a mention.

use labq_core::notify_settings::Url;
use serde_json::{Value, json};

/// Discord refuses a message of over 2,000 characters.
const DISCORD_LENGTH: usize = 1900;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;

/// Returns the body for the chat that this URL belongs to. The path tells which that is, since each
/// chat has several domains. Any other server gets what Slack wants.
pub fn body(url: &Url, text: &str) -> Value {
    let address = url.reveal().split(['?', '#']).next().unwrap_or_default();
    let path: Vec<&str> = address.split('/').skip(3).filter(|part| !part.is_empty()).collect();
    match path[..] {
        ["api", .., "webhooks", id, _] if id.bytes().all(|byte| byte.is_ascii_digit()) => {
            discord(text)
        }
        ["webhookb2", ..] | [.., "workflows", _, "triggers", _, "paths", "invoke"] => teams(text),
        // Google Chat refuses keys that it does not know.
        ["v1", "spaces", _, "messages"] => json!({"text": text.replace('<', "<\u{200b}")}),
        _ => slack(text),
    }
}

fn slack(text: &str) -> Value {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // Other chats take a bare `@channel` for a mention.
    json!({"text": text.replace('@', "@\u{200b}"), "mrkdwn": false, "unfurl_links": false})
}

/// Puts the text into a code block, which no backtick in it can end.
fn discord(text: &str) -> Value {
    let mut length = 0;
    let fits = |character: &char| {
        length += character.len_utf16();
        length <= DISCORD_LENGTH
    };
    let text: String = text.replace('`', "`\u{200b}").chars().take_while(fits).collect();
    json!({
        "content": format!("```\n{text}\n```"),
        "allowed_mentions": {"parse": []},
        "flags": DISCORD_SUPPRESS_EMBEDS,
    })
}

/// Makes an Adaptive Card. A `TextRun`, unlike a `TextBlock`, is not Markdown.
fn teams(text: &str) -> Value {
    let block =
        |line| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]});
    let card = json!({
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": text.lines().map(block).collect::<Vec<_>>(),
    });
    json!({
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    })
}
