//! An evaluation: what is asked, and what the scores are held against.

use crate::{
    Common, Connection, Consultant, PromptStyle, Reference, Sampling, SecretRef, Source, Url, Video, spec_type,
};

spec_type! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.votes == 1 || !has(self.sampling.temperature) || self.sampling.temperature > 0.0",
        "message": "votes need sampling.temperature above 0, or all would be the same",
    }, {
        "rule": "!has(self.server) || (!has(self.promote) && self.sampling.minNewTokens == 0)",
        "message": "promote and sampling.minNewTokens don't work with a server",
    }]))]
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
        /// Draws this many replies to each question, and takes the commonest answer.
        #[serde(default = "default_votes")]
        #[schemars(range(min = 1, max = 256))]
        pub votes: u32,
        /// Runs everything once with each of these as video.maxFrames. The first gives the job's score.
        #[serde(default)]
        #[schemars(length(max = 8), inner(range(min = 1, max = 768)), extend("x-kubernetes-list-type" = "set"))]
        pub frame_counts: Vec<u32>,
        /// Evaluates a model on an OpenAI-compatible server, in place of model.
        pub server: Option<Server>,
        /// Marks open answers. Without one, the parts of a benchmark that need it are reported as not scored.
        pub judge: Option<Consultant>,
        /// Questions whose clip can't be read count as wrong. More than this percentage of them fails the job.
        #[serde(default = "default_skip_percent")]
        #[schemars(range(min = 0, max = 100))]
        pub max_skipped_percent: f64,
        /// What every score is compared with, question by question.
        pub baseline: Option<Baseline>,
        /// The job fails unless all of these hold.
        #[serde(default)]
        #[schemars(length(max = 32))]
        pub thresholds: Vec<Threshold>,
        /// Evaluations with this name in one storage form a trend, and each is compared with the best earlier ones.
        /// Default: none, or in a schedule NAMESPACE/NAME.
        #[schemars(length(min = 1, max = 256))]
        pub series: Option<String>,
        /// How much storage a series may use for its clips' vision features, which spare later nights the vision tower.
        #[serde(default = "default_feature_gib")]
        #[schemars(range(max = 65536))]
        pub feature_cache_gib: u32,
        /// Exports the model if it is the best so far.
        pub promote: Option<Promote>,
        /// Is called when a score of the series regresses.
        pub webhook: Option<Webhook>,
    }

    pub struct Benchmark {
        /// A published benchmark, whose uri is its folder or one of its files. custom is any data file that training
        /// can read.
        pub name: BenchmarkName,
        #[serde(flatten)]
        pub source: Source,
        /// What reports and metrics call it. Default: its name, numbered if it is repeated.
        #[schemars(length(max = 40), regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9_]*$"))]
        pub label: Option<String>,
        /// Replaces these of the job's video settings.
        pub video: Option<Video>,
        /// Only the questions in these categories, with commas between them. "not NAME" leaves one out.
        #[schemars(length(min = 1, max = 1024))]
        pub subset: Option<String>,
        /// Which of the benchmark's metrics is its score. Default: the first.
        #[schemars(length(min = 1, max = 40))]
        pub metric: Option<String>,
        /// What finds the answer in a reply, for the score: the parser that rewards use, or the benchmark's official
        /// rule. Both are reported.
        #[serde(default)]
        pub rule: Rule,
    }

    #[derive(Copy, Default)]
    pub enum Rule {
        #[default]
        Parser,
        Official,
    }

    pub struct Server {
        /// Its base URL, such as http://vllm:8000/v1.
        pub endpoint: Url,
        /// The model's name on that server.
        #[schemars(length(min = 1, max = 256))]
        pub name: String,
        #[serde(flatten)]
        pub connection: Connection,
    }

    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.model) != has(self.report)", "message": "set exactly one of model and report"},
    ]))]
    pub struct Baseline {
        /// A model, which is evaluated in the same way, once.
        pub model: Option<Reference>,
        /// An earlier evaluation's output.
        pub report: Option<Reference>,
    }

    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.min) || has(self.max)", "message": "set min or max"},
    ]))]
    pub struct Threshold {
        /// One of the job's metrics, such as score, mvbench.cot or worseThanBaseline.
        #[serde(default = "default_metric")]
        #[schemars(length(min = 1, max = 128))]
        pub metric: String,
        /// The lowest value that passes.
        pub min: Option<f64>,
        /// The highest value that passes.
        pub max: Option<f64>,
    }

    pub struct Promote {
        /// One of the job's metrics. Higher is better.
        #[serde(default = "default_metric")]
        #[schemars(length(min = 1, max = 128))]
        pub metric: String,
        /// s3://BUCKET/PREFIX or a folder, used for nothing else. It gets the merged model and its report.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "!self.contains('://') || self.startsWith('s3://')",
            "message": "must be a path or start with s3://",
        }]))]
        pub to: Reference,
    }

    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.url) != has(self.secretRef)", "message": "set exactly one of url and secretRef"},
    ]))]
    pub struct Webhook {
        /// Gets a POST with JSON, whose text field suits Slack.
        pub url: Option<Url>,
        /// A Secret with the URL, as WEBHOOK_URL.
        pub secret_ref: Option<SecretRef>,
    }
}

/// As a manifest spells them.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BenchmarkName {
    Custom,
    Eventhallusion,
    Haven,
    Mmvu,
    Mvbench,
    Nextgqa,
    Nextqa,
    Tempcompass,
    Tvbench,
    TvgBench,
    VcrBench,
    VideoHolmes,
    VideoMme,
    VideoTt,
    Videohallucer,
    Videommmu,
    Vidhalluc,
    Vinoground,
    VsiBench,
}

impl BenchmarkName {
    pub fn all() -> Vec<Self> {
        serde_json::from_value(schemars::schema_for!(Self).to_value()["enum"].take()).unwrap_or_default()
    }
}

impl std::fmt::Display for BenchmarkName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

fn default_prompts() -> Vec<PromptStyle> {
    vec![PromptStyle::Cot]
}

fn default_votes() -> u32 {
    1
}

fn default_skip_percent() -> f64 {
    1.0
}

fn default_feature_gib() -> u32 {
    32
}

fn default_metric() -> String {
    "score".into()
}

/// One benchmark with one number of frames.
pub struct Pass {
    pub benchmark: usize,
    /// In a sweep.
    pub frames: Option<u32>,
    pub video: Video,
}

impl Eval {
    /// Distinct.
    pub fn labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        for benchmark in &self.benchmarks {
            let wanted = benchmark.label.clone().unwrap_or_else(|| benchmark.name.to_string());
            let numbered = (2..).map(|number| format!("{wanted}-{number}"));
            labels.extend([wanted.clone()].into_iter().chain(numbered).find(|label| !labels.contains(label)));
        }
        labels
    }

    pub fn passes(&self, common: &Common) -> Vec<Pass> {
        let counts = self.frame_counts.iter().copied().map(Some).chain(self.frame_counts.is_empty().then_some(None));
        let passes = self.benchmarks.iter().enumerate().flat_map(|(benchmark, Benchmark { video, .. })| {
            let own = video.clone().unwrap_or_default().or(&common.video());
            counts.clone().map(move |frames| Pass {
                benchmark,
                frames,
                video: Video { max_frames: frames.or(own.max_frames), ..own },
            })
        });
        passes.collect()
    }

    /// With its temperature spelled out.
    pub fn sampling(&self) -> Sampling {
        let temperature = self.sampling.temperature.or(Some(f64::from(self.votes > 1)));
        Sampling { temperature, ..self.sampling }
    }

    /// Without what its scores are held against, none of which changes a reply.
    pub fn by_itself(&self) -> Self {
        let (baseline, series, promote, webhook) = Default::default();
        Self { baseline, series, promote, webhook, thresholds: Vec::new(), feature_cache_gib: 0, ..self.clone() }
    }
}

impl Server {
    pub fn as_consultant(&self) -> Consultant {
        let Self { endpoint, name, connection } = self.clone();
        Consultant { endpoint: Some(endpoint), name: Some(name), connection, ..Consultant::default() }
    }
}
