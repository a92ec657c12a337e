//! What labq knows of the world, as pure rules and their data.

pub mod login;
pub mod sites;
