//! The requests with which files are copied to and from a host.

use std::path::PathBuf;

use labq_store::snapshot::Manifest;
use labq_store::transfer::{AnyPath, Contents, FileChunk, Readable, WriteOp};
use serde::{Deserialize, Serialize};

/// Lists what lies at each path and below it.
#[derive(Debug, Serialize, Deserialize)]
pub struct List(pub Vec<AnyPath>);

/// Lists what can be read of each run's folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListReadable(pub Vec<AnyPath>);

/// Asks for the permissions of each path that exists.
#[derive(Debug, Serialize, Deserialize)]
pub struct Modes(pub Vec<AnyPath>);

/// Reads parts of files. They come beside the reply, end to end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Read(pub Vec<FileChunk>);

/// Writes the bytes that come beside it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Write(pub Vec<WriteOp>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Remove(pub Vec<AnyPath>);

/// Asks whether each path exists, past any cache of a network file system.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exist(pub Vec<PathBuf>);

/// Puts a snapshot together from the files that have been sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assemble {
    #[serde(rename = "depot")]
    pub local_dir: PathBuf,
    pub manifest: Manifest,
}

crate::requests! {
    List as "List" => Vec<Contents>;
    ListReadable as "ListReadable" => Vec<Readable>;
    Modes as "Modes" => Vec<Option<u32>>;
    Read as "Read" => ();
    Write as "Write" => ();
    Remove as "Remove" => ();
    Exist as "Exist" => Vec<bool>, within Seconds;
    Assemble as "Assemble" => ();
}
