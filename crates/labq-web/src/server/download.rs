//! A run's file as a response that a browser will show or save, and never run.

use std::fs::File;
use std::io::{self, Read, Take};
use std::os::unix::fs::FileExt;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream;

const BLOCK: u64 = 256 << 10;
/// The size of the largest file that is shown inline. A browser tab would choke on more.
const MOST_SHOWN: u64 = 16 << 20;

/// Streams a file. Of a growing file, it sends what the file holds now.
pub fn respond(file: File) -> io::Result<Response> {
    let size = file.metadata()?.len();
    let mut head = [0; 1024];
    let head_length = file.read_at(&mut head, 0)?;
    let (content_type, disposition) = match inline_content_type(&head[..head_length]) {
        Some(content_type) if size <= MOST_SHOWN => (content_type, "inline"),
        _ => ("application/octet-stream", "attachment"),
    };
    let headers =
        [(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, disposition)];
    let blocks = stream::try_unfold(file.take(size), |rest| async {
        tokio::task::spawn_blocking(|| next_block(rest)).await?
    });
    Ok((headers, [(header::CONTENT_LENGTH, size)], Body::from_stream(blocks)).into_response())
}

fn next_block(mut rest: Take<File>) -> io::Result<Option<(Vec<u8>, Take<File>)>> {
    let mut block = Vec::new();
    let length = rest.by_ref().take(BLOCK).read_to_end(&mut block)?;
    Ok((length > 0).then_some((block, rest)))
}

/// Returns the content type with which to show a file that starts with `head`, if it can be shown.
/// HTML and SVG are shown as plain text.
fn inline_content_type(head: &[u8]) -> Option<&'static str> {
    // The head may end in the middle of a character.
    let is_utf8 = str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    match head {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        _ => (is_utf8 && !head.contains(&0)).then_some("text/plain; charset=utf-8"),
    }
}
