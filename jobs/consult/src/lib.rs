//! Asks judges, evaluators and writers, in this process or on a server, and makes rewards of what they say.

mod custom;
mod endpoint;
mod local;
mod panel;
mod question;
mod remote;
mod rewarder;

pub use custom::CustomEndpoint;
pub use endpoint::Endpoint;
pub use local::Local;
pub use panel::{Adviser, Done, Panel};
pub use question::{Answer, Question, Want, YES_OR_NO};
pub use remote::Remote;
pub use rewarder::{Rewarder, Scored, Tally};
