use crate::{PromptStyle, Sampling, Source, spec_type};

spec_type! {
    pub struct Eval {
        /// What to evaluate on.
        #[schemars(length(min = 1, max = 32))]
        pub benchmarks: Vec<Benchmark>,
        /// Every benchmark is run with each of these: cot, direct, dpl or plain. The first gives the job's score.
        #[serde(default = "default_prompts")]
        #[schemars(length(min = 1, max = 4), extend("x-kubernetes-list-type" = "set"))]
        pub prompts: Vec<PromptStyle>,
        /// How replies are drawn.
        #[serde(default)]
        pub sampling: Sampling,
    }

    pub struct Benchmark {
        /// custom is any data file that training can read.
        pub name: BenchmarkName,
        #[serde(flatten)]
        pub source: Source,
    }

    #[derive(Copy)]
    pub enum BenchmarkName {
        Custom,
    }
}

fn default_prompts() -> Vec<PromptStyle> {
    vec![PromptStyle::Cot]
}
