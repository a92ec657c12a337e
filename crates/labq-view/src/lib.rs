//! Results as people read them. Nothing here touches a file.

pub mod chart;
pub mod comparison;
pub mod dashboard;
pub mod effects;
pub mod filter;
mod known_metrics;
pub mod lists;
pub mod number;
pub mod samples;
pub mod search;
pub mod stats;
pub mod study;
pub mod summary;
pub mod table;
pub mod verdict;
pub mod winners;
pub mod words;
