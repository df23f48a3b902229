//! The service under faults and load, and with real peers.

mod access;
mod faults;
mod otlp;
mod prometheus;
