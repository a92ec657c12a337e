//! `param2val.yaml`, in PyYAML's dialect: YAML 1.1 with its Python tags.

mod read;
mod scalar;
mod write;

pub use read::{read, read_saved};
pub use write::write;

#[cfg(test)]
mod tests;
