//! Pathways in the formats that leave pathprobe, one module for each.

pub mod jsonl;
pub mod otlp;
pub mod text;
