//! Pathways in the formats that leave pathprobe, one module for each, and the words that they share.

pub mod csv;
pub mod describe;
pub mod explanation;
pub mod html;
pub mod jsonl;
pub mod missed;
pub mod otlp;
pub mod pcapng;
pub mod summary;
pub mod text;
pub mod transcript;
pub mod view;
pub mod words;
