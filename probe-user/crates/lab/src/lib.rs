//! Experiments on recorded agents. A trial runs CERT's protocol on one recorded pipeline.
//!
//! The caller supplies the network and the disk, as an [`Endpoint`] and a [`Journal`].

mod ledger;
mod plan;
mod reply;
mod template;
mod trial;

pub use ledger::{Budget, Ledger};
pub use plan::{Job, Plan, Task};
pub use reply::Reply;
pub use template::Request;
pub use trial::{Call, Endpoint, Journal, Stop, run};
