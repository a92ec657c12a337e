//! What a client and the relay on a host say to each other.
//!
//! Each request is a type that names the type of its reply. It travels as `{"Name": body}`, or as
//! `"Name"` if it has no body, with bytes beside it that JSON would bloat.

mod files;
mod sync;

use labq_core::UserError;
use labq_core::text::printable;
use labq_store::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use files::{Assemble, Exist, List, ListReadable, Modes, Read, Remove, Write};
pub use sync::{
    CheckInputs, Compact, Compacted, DeliverSubmission, HostStatus, LostInputs, NoteSent,
    SubmissionRef, SyncRequest, SyncResponse,
};

/// It is raised whenever a client of this release could not work with the relay of an earlier one.
pub const PROTOCOL: u32 = 5;
/// The protocol of the first release.
pub const OLDEST_PROTOCOL: u32 = 4;

/// Something that a client can ask of a relay.
pub trait Request: Serialize + DeserializeOwned {
    /// Its name on the wire, which never changes.
    const NAME: &'static str;

    type Reply: Serialize + DeserializeOwned;

    fn patience(&self) -> Patience {
        Patience::Minutes
    }
}

/// How long a reply may take. A relay that is stuck on a dead drive still sends its heartbeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Seconds,
    Minutes,
    Unlimited,
}

/// Implements [`Request`] for types, each with its name, its reply, and perhaps its [`Patience`].
#[macro_export]
macro_rules! requests {
    ($($request:ty as $name:literal => $reply:ty $(, within $patience:ident)?;)*) => {$(
        impl $crate::wire::Request for $request {
            const NAME: &'static str = $name;
            type Reply = $reply;
            $(fn patience(&self) -> $crate::wire::Patience {
                $crate::wire::Patience::$patience
            })?
        }
    )*};
}

/// A request that is ready to be sent.
#[derive(Debug, Clone)]
pub struct Outgoing {
    /// The name of its type, for `labq -v`.
    pub label: &'static str,
    pub json: Vec<u8>,
    pub patience: Patience,
}

impl Outgoing {
    pub fn new<R: Request>(request: &R) -> Result<Self> {
        let body = serde_json::to_string(request).map_err(std::io::Error::from)?;
        let name = R::NAME;
        let json =
            if body == "null" { format!(r#""{name}""#) } else { format!(r#"{{"{name}":{body}}}"#) };
        let label = std::any::type_name::<R>().rsplit("::").next().unwrap_or(name);
        Ok(Self { label, json: json.into_bytes(), patience: request.patience() })
    }
}

/// A request that has arrived, and whose type is not known yet.
#[derive(Debug)]
pub struct Incoming {
    pub name: String,
    body: Json,
}

impl Incoming {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let (name, body) = match serde_json::from_slice(json).map_err(std::io::Error::from)? {
            Json::String(name) => (name, Json::Null),
            Json::Object(fields) => fields.into_iter().next().unwrap_or_default(),
            _ => Default::default(),
        };
        Ok(Self { name, body })
    }

    /// Reads it as the type that `handle` takes, and gives that one's reply.
    pub fn reply<R: Request>(self, handle: impl FnOnce(R) -> Result<R::Reply>) -> Result<Reply> {
        self.reply_with_bytes(|request| Ok((handle(request)?, Vec::new())))
    }

    pub fn reply_with_bytes<R: Request>(
        self,
        handle: impl FnOnce(R) -> Result<(R::Reply, Vec<u8>)>,
    ) -> Result<Reply> {
        let request = serde_json::from_value(self.body).map_err(std::io::Error::from)?;
        let (reply, bytes) = handle(request)?;
        let json = serde_json::to_vec(&Response::Ok(reply)).map_err(std::io::Error::from)?;
        Ok(Reply { json, bytes })
    }

    /// The error for a request that this relay does not know.
    pub fn unknown(&self) -> Error {
        let message = format!("its labq knows no request `{}`", printable(&self.name));
        UserError::new(message, "upgrade labq there").into()
    }
}

/// A reply as it travels.
#[derive(Debug, Clone)]
pub struct Reply {
    /// A [`Response`].
    pub json: Vec<u8>,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response<T> {
    #[serde(rename = "Answer")]
    Ok(T),
    #[serde(rename = "Complaint")]
    Error { message: String, help: String },
}

impl Reply {
    pub fn error(error: &Error) -> Self {
        let (message, help) = (error.to_string(), error.help().to_owned());
        let json = serde_json::to_vec(&Response::<()>::Error { message, help });
        Self { json: json.unwrap_or_default(), bytes: Vec::new() }
    }

    /// Reads it as the reply to some type of request. What a host says is not trusted to be printable.
    pub fn read<R: Request>(self) -> Result<(R::Reply, Vec<u8>)> {
        match serde_json::from_slice(&self.json).map_err(protocol_error)? {
            Response::Ok(reply) => Ok((reply, self.bytes)),
            Response::Error { message, help } => {
                let lines: Vec<String> = message.split('\n').map(printable).collect();
                Err(Error::Unavailable(UserError::new(lines.join("\n"), printable(&help))))
            }
        }
    }
}

/// The error for a reply that does not fit its request.
pub fn protocol_error(what: impl std::fmt::Display) -> Error {
    let what = printable(&what.to_string());
    Error::Unavailable(UserError::new(
        format!("its labq gave an answer that makes no sense here: {what}"),
        "install the same version of labq there, or name one in `binary`",
    ))
}
