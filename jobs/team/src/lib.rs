//! The ranks of one job. Each has a socket to rank 0, the leader, which carries every message and, between CPUs, the
//! tensors too. GPUs hand their tensors to NCCL.
//!
//! Every rank must make the same calls in the same order.

mod collectives;
mod link;
mod rendezvous;
mod team;

pub use collectives::share_length;
pub use rendezvous::{Meeting, Seat};
pub use team::Team;
