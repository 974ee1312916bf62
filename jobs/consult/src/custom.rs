//! A user's own reward, on an HTTP server. docs/rewards.md has the contract.

use reelproof_data::Row;
use reelproof_spec::{CustomReward, Reason, Result};
use reelproof_store::Secrets;
use serde_json::{Value, json};

use crate::remote::{Remote, probe_failure};

pub struct CustomEndpoint {
    pub metric: String,
    pub weight: f64,
    remote: Remote,
}

impl CustomEndpoint {
    pub fn new(CustomReward { name, endpoint, weight, connection }: &CustomReward, secrets: &Secrets) -> Result<Self> {
        let remote =
            Remote::new(format!("the reward {name}"), endpoint.0.clone(), connection, secrets, "REWARD_API_KEY")?;
        Ok(Self { metric: format!("custom.{name}"), weight: *weight, remote })
    }

    pub fn probe(&self) -> Result<()> {
        let remedy = "check its endpoint and secretRef, and that it answers no completions with no rewards";
        self.rewards(&Row::default(), None, &[]).map(drop).map_err(|failure| probe_failure(failure, remedy))
    }

    pub fn rewards(&self, row: &Row, media_uri: Option<String>, completions: &[&str]) -> Result<Vec<f64>> {
        let reply = self.remote.post(&json!({"row": row, "mediaUri": media_uri, "completions": completions}))?;
        let rewards = reply["rewards"].as_array().and_then(|rewards| rewards.iter().map(Value::as_f64).collect());
        let is_usable =
            |rewards: &Vec<f64>| rewards.len() == completions.len() && rewards.iter().all(|reward| reward.abs() <= 1e9);
        rewards.filter(is_usable).ok_or_else(|| {
            self.remote
                .failure(Reason::InvalidData, format!("sent no list of {} numbers as `rewards`", completions.len()))
        })
    }
}
