//! Results as people read them. Nothing here touches a file.

pub mod chart;
pub mod dashboard;
pub mod filter;
pub mod number;
pub mod stats;
pub mod study;
pub mod summary;
pub mod table;
