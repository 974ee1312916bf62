//! Video-language and text models: one decoder, a vision tower for each family, adapters and sampling.

mod adapter;
mod architecture;
mod chat;
mod decoder;
mod error;
mod files;
mod model;
mod peft;
mod policy;
mod sampling;
mod smolvlm;
mod training;
mod vision;

pub use adapter::{Adapter, Gradients, TARGETS};
pub use architecture::Architecture;
pub use error::{ModelError, Result};
pub use model::{Model, Prompt};
pub use peft::{BaseName, PeftConfig};
pub use policy::{Policy, Prefix};
pub use reelproof_kernels::{Ops, Precision, Softmax};
pub use sampling::{Completion, Request, Sampler};
pub use training::TrainingPass;
pub use vision::{Vision, Visual};
