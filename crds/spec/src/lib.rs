//! Job specifications, and what a worker reports back. Doc comments on fields are the CRDs' descriptions.

mod common;
mod consultant;
mod curate;
mod data;
mod eval;
mod exposition;
mod failure;
mod grpo;
mod hub_address;
mod job;
mod orpo;
mod pod;
mod protocol;
mod reference;
mod rewards;
mod templates;
mod training;

pub use common::*;
pub use consultant::*;
pub use curate::*;
pub use data::*;
pub use eval::*;
pub use exposition::*;
pub use failure::*;
pub use grpo::*;
pub use hub_address::*;
pub use job::*;
pub use orpo::*;
pub use pod::*;
pub use protocol::*;
pub use reference::*;
pub use rewards::*;
use serde_json::Value;
pub use templates::*;
pub use training::*;

/// JSON without its unset fields.
pub fn to_json(value: &impl serde::Serialize) -> Value {
    let mut json = serde_json::to_value(value).expect("specs have only string keys");
    drop_nulls(&mut json);
    json
}

pub fn drop_nulls(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Declares a part of a spec, with the derives and the field naming that all of them share.
#[macro_export]
macro_rules! spec_type {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}
