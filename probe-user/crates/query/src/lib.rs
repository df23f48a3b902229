//! What the commands and the API both ask of a store, so that they give the same answers.

pub mod coordination;
pub mod export;
mod filter;
mod packets;
pub mod search;
pub mod times;
pub mod verification;

pub use filter::Filter;
