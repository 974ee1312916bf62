//! The terms of GRPO's reward.

use crate::{Connection, Consultant, Role, Seat, Url, spec_type};

spec_type! {
    #[derive(Default)]
    #[serde(default)]
    pub struct Rewards {
        /// How right the answer is. Always on; weight 0 turns it off.
        pub accuracy: AccuracyReward,
        /// For one <think> block and then one <answer> block. Always on; weight 0 turns it off.
        pub format: FormatReward,
        /// A bonus for correct replies of a chosen length, when a group has at least two correct ones.
        pub length: Option<LengthReward>,
        /// DAPO's penalty, which grows over the last tokens before sampling.maxNewTokens.
        pub overlong: Option<OverlongPenalty>,
        /// A bonus for correct replies whose reasoning, in a judge's view, uses the row's evidence.
        pub visual_evidence: Option<EvidenceReward>,
        /// A bonus for correct replies whose perception units an evaluator finds true of their own segments.
        pub anti_hallucination: Option<AntiHallucinationReward>,
        /// A bonus for correct replies whose perception units alone lead a reference model to the same answer.
        pub consistency: Option<ConsistencyReward>,
        /// Your own terms, each from an HTTP endpoint.
        #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        pub custom: Vec<CustomReward>,
    }

    #[serde(default)]
    pub struct AccuracyReward {
        /// Multiplies the term.
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// Scores free-form answers, in place of their overlap with the true one.
        pub verifier: Option<Consultant>,
    }

    #[serde(default)]
    pub struct FormatReward {
        /// Multiplies the term.
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// With the dpl prompt, the share of it that is for having perception units, all of them valid.
        #[schemars(range(min = 0, max = 1))]
        pub units_share: f64,
    }

    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.minTokens <= self.maxTokens",
        "message": "minTokens must not exceed maxTokens",
    }]))]
    pub struct LengthReward {
        /// The bonus.
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// The shortest reply that earns it, counting the stop token.
        #[schemars(range(max = 32768))]
        pub min_tokens: u32,
        /// The longest reply that earns it.
        #[schemars(range(max = 32768))]
        pub max_tokens: u32,
    }

    #[serde(default)]
    pub struct OverlongPenalty {
        /// The penalty for a reply of the greatest length.
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// Over how many tokens it grows. Default: a fifth of sampling.maxNewTokens.
        #[schemars(range(min = 1, max = 32768))]
        pub tokens: Option<u32>,
    }

    pub struct EvidenceReward {
        /// The bonus.
        #[serde(default = "tenths::<3>")]
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// Reads the question, the evidence and the reasoning, but not the video.
        pub judge: Consultant,
    }

    pub struct AntiHallucinationReward {
        #[serde(flatten)]
        pub bonus: UnitBonus,
        /// Sees one unit's segment and description at a time.
        pub evaluator: Consultant,
        /// The support of n units is added up and divided by the greater of n and base + perUnit × n.
        #[serde(default = "tenths::<6>")]
        #[schemars(range(min = 0, max = 100))]
        pub base: f64,
        /// See base.
        #[serde(default = "tenths::<8>")]
        #[schemars(range(min = 0, max = 100))]
        pub per_unit: f64,
    }

    pub struct ConsistencyReward {
        #[serde(flatten)]
        pub bonus: UnitBonus,
        /// Reads the question and the units, but not the video. Default: the model that the job starts with.
        pub reference: Option<Consultant>,
    }

    pub struct UnitBonus {
        /// Multiplies the term.
        #[serde(default = "tenths::<2>")]
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// Only a reply with more accuracy than this earns it. Below 0, every reply does.
        #[serde(default = "tenths::<5>")]
        #[schemars(range(min = -1, max = 2))]
        pub accuracy_above: f64,
    }

    pub struct CustomReward {
        /// Its metric is custom.NAME.
        #[schemars(length(max = 32), regex(pattern = "^[a-zA-Z][-a-zA-Z0-9]*$"))]
        pub name: String,
        /// The URL that each group of replies is posted to.
        pub endpoint: Url,
        /// Multiplies the term.
        #[serde(default = "tenths::<10>")]
        #[schemars(range(min = -1000, max = 1000))]
        pub weight: f64,
        #[serde(flatten)]
        pub connection: Connection,
    }
}

impl Rewards {
    pub(crate) fn seats(&mut self) -> Vec<Seat<'_>> {
        let seats = [
            self.accuracy.verifier.as_mut().map(|verifier| (Role::Verifier, Some(verifier))),
            self.visual_evidence.as_mut().map(|reward| (Role::Judge, Some(&mut reward.judge))),
            self.anti_hallucination.as_mut().map(|reward| (Role::Evaluator, Some(&mut reward.evaluator))),
            self.consistency.as_mut().map(|reward| (Role::Reference, reward.reference.as_mut())),
        ];
        seats.into_iter().flatten().collect()
    }

    /// Whether any term reads perception units.
    pub fn read_units(&self) -> bool {
        self.anti_hallucination.is_some() || self.consistency.is_some()
    }
}

fn tenths<const COUNT: u8>() -> f64 {
    f64::from(COUNT) / 10.0
}

impl Default for AccuracyReward {
    fn default() -> Self {
        Self { weight: 1.0, verifier: None }
    }
}

impl Default for FormatReward {
    fn default() -> Self {
        Self { weight: 1.0, units_share: 0.5 }
    }
}

impl Default for LengthReward {
    fn default() -> Self {
        Self { weight: 0.2, min_tokens: 320, max_tokens: 512 }
    }
}

impl Default for OverlongPenalty {
    fn default() -> Self {
        Self { weight: 1.0, tokens: None }
    }
}
