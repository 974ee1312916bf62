use crate::{Training, spec_type};

spec_type! {
    pub struct Orpo {
        #[serde(flatten)]
        pub training: Training,
        /// The weight of the odds ratio beside the chosen reply's likelihood.
        #[serde(default = "default_lambda")]
        #[schemars(range(min = 0, max = 100))]
        pub lambda: f64,
    }
}

fn default_lambda() -> f64 {
    0.5
}
