//! Events in, trees out. Most files are the twin of the one of their name in `core/join/`, which explains the rules.

mod graphs;
mod operators;
pub mod pairing;
pub mod records;
pub mod results;
pub mod rules;
mod sweeping;
pub mod threads;
pub mod trees;
