//! The scalars in a TensorBoard event file.
//!
//! Each record has a length, that length's checksum, an `Event` message, and its checksum. The
//! structs below have only the fields of TensorFlow's messages that a scalar needs.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use labq_core::curve::STEP_KEYS;
use prost::Message;
use prost::bytes::Bytes;

use crate::files;
use crate::metrics::lines::Tail;
use crate::metrics::values::Values;

const HEADER: u64 = 12;
const FOOTER: u64 = 4;
/// A longer record is a video or a graph, and is not even read.
const LONGEST_RECORD: u64 = 16 << 20;

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    /// Where torch and tensorboardX put a scalar.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    /// Where TensorFlow 2 puts it.
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    /// The encoded shape, which is empty for a scalar.
    #[prost(bytes = "bytes", tag = "2")]
    shape: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    content: Bytes,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
}

impl Tensor {
    const FLOAT: i32 = 1;
    const DOUBLE: i32 = 2;

    fn scalar(&self) -> Option<f64> {
        let content = &self.content[..];
        match self.dtype {
            _ if !self.shape.is_empty() => None,
            Self::FLOAT => {
                let packed = content.try_into().ok().map(f32::from_le_bytes);
                packed.or(self.floats.first().copied()).map(f64::from)
            }
            Self::DOUBLE => {
                content.try_into().ok().map(f64::from_le_bytes).or(self.doubles.first().copied())
            }
            _ => None,
        }
    }
}

/// Reads the records that are new. A torn last record is left for the next time.
pub fn advance(path: &Path, tail: &mut Tail<Values>) -> Result<(), String> {
    read_records(path, tail).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => format!("it is damaged at byte {}", tail.offset),
        _ => error.to_string(),
    })
}

fn read_records(path: &Path, tail: &mut Tail<Values>) -> io::Result<()> {
    let file = files::open_at_once(path)?;
    let size = file.metadata()?.len();
    if size < tail.offset {
        *tail = Tail::default();
    }
    let mut file = BufReader::with_capacity(1 << 16, file);
    file.seek(SeekFrom::Start(tail.offset))?;
    let mut record = Vec::new();
    while size - tail.offset >= HEADER {
        let length = read_array::<8>(&mut file)?;
        if read_array(&mut file)? != checksum(&length) {
            return check_is_torn(&mut file);
        }
        let length = u64::from_le_bytes(length);
        let end = length.saturating_add(tail.offset + HEADER + FOOTER);
        if end > size {
            break;
        } else if length > LONGEST_RECORD {
            file.seek(SeekFrom::Start(end))?;
        } else {
            record.resize(length as usize, 0);
            file.read_exact(&mut record)?;
            if read_array(&mut file)? != checksum(&record) {
                return check_is_torn(&mut file);
            }
            record_scalars(&mut tail.content, Event::decode(&record[..])?);
        }
        tail.offset = end;
    }
    Ok(())
}

fn record_scalars(values: &mut Values, event: Event) {
    for Value { tag, simple_value, tensor } in event.summary.into_iter().flat_map(|it| it.values) {
        let Some(value) = simple_value.map(f64::from).or_else(|| tensor?.scalar()) else {
            continue;
        };
        // Lightning writes this at its start, only to make TensorBoard show the parameters.
        let is_placeholder = tag == "hp_metric" && value == -1.0;
        if !is_placeholder && !STEP_KEYS.contains(&tag.as_str()) {
            values.record_event(&tag, event.step as f64, value);
        }
        if tag.starts_with("eval/") {
            values.evaluations.note(&tag, event.step as f64, value);
        }
    }
}

/// Fails unless a wrong checksum is followed only by the zeros that a power cut leaves, or by
/// nothing.
fn check_is_torn(rest: &mut BufReader<impl Read>) -> io::Result<()> {
    for byte in rest.bytes() {
        if byte? != 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    Ok(())
}

fn read_array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}

/// Returns a CRC-32C, masked as TensorFlow stores it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
