//! Where rows come from, how they are put to the model, and how it answers.

use crate::{Reference, SecretRef, Url, spec_type};

spec_type! {
    #[derive(Default)]
    pub struct Source {
        /// A data file: a path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME[@REVISION]/PATH. Or a data job's output,
        /// such as phase://NAME.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "!self.contains('://') || self.startsWith('s3://') || self.startsWith('hf://datasets/') || self.startsWith('phase://') || self.startsWith('run://')",
            "message": "must be a path, or start with s3://, hf://datasets/, phase:// or run://",
        }]))]
        pub uri: Reference,
        /// The folder that media paths are relative to. Default: the data file's.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "!self.contains('://') || self.startsWith('s3://') || self.startsWith('hf://datasets/')",
            "message": "must be a path, or start with s3:// or hf://datasets/",
        }]))]
        pub media_root: Option<Reference>,
        /// The S3 server of this entry. Default: storage's, with storage's Secret.
        pub endpoint: Option<Url>,
        /// A Secret with this entry's AWS_* keys.
        pub secret_ref: Option<SecretRef>,
        /// Uses a seeded sample of this many records, with a pair of captions as one. Default: all.
        #[schemars(range(min = 1, max = 2147483647))]
        pub limit: Option<u32>,
        /// For media that is a folder of images: how many of them make a second. Default: 2.
        #[schemars(range(min = 0.001, max = 240))]
        pub frame_rate: Option<f64>,
        /// Sets a part of the rows aside. Training and data jobs use the rest, and a benchmark uses only that part.
        pub hold_out: Option<HoldOut>,
        /// Which columns hold what, for a table with names of its own.
        pub columns: Option<Columns>,
        /// What separates a CSV file's cells. Default: a comma, or a tab in a .tsv file.
        #[schemars(length(min = 1, max = 1), regex(pattern = "^[,;|\\t]$"))]
        pub delimiter: Option<String>,
    }

    pub struct HoldOut {
        /// About this share of the videos, or of the column's values, is held out.
        #[schemars(range(min = 0.000001, max = 0.999999))]
        pub share: f64,
        /// video, or a column. Rows with the same value fall on the same side, in any file and with any seed.
        /// Default: video.
        pub by: Option<Column>,
    }

    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub struct Column(pub String);

    /// Each is a column's name, a path into one such as meta.label, or a text with names in braces, such as
    /// videos/{id}.mp4. {name?} may be missing.
    #[derive(Default)]
    pub struct Columns {
        /// Lists of objects, each within the last, whose every item is a row. It has the fields around it too.
        #[schemars(length(max = 4))]
        pub each: Option<Vec<Column>>,
        /// The question.
        pub question: Option<Column>,
        /// One column with a list, or one for each option.
        #[schemars(length(max = 26))]
        pub options: Option<Vec<Column>>,
        /// The answer: for a choice, an option's letter or text, or with firstIndex its number.
        pub answer: Option<Column>,
        /// Answers are the options' numbers, counted from this.
        #[schemars(range(max = 1))]
        pub first_index: Option<u32>,
        /// The path of the video, the image or the folder of frames.
        pub media: Option<Column>,
        /// Where the video's segment starts.
        pub start: Option<Column>,
        /// Where it ends.
        pub end: Option<Column>,
        /// The row's type. A text that is no column, such as numerical, is every row's.
        #[serde(rename = "type")]
        pub kind: Option<Column>,
        /// What SFT teaches before the answer.
        pub reasoning: Option<Column>,
        /// A list of facts.
        pub evidence: Option<Column>,
        /// The worse reply, for ORPO.
        pub rejected: Option<Column>,
        /// What reports group the row under.
        pub category: Option<Column>,
        /// What predictions call the row.
        pub id: Option<Column>,
    }

    pub struct DataEntry {
        #[serde(flatten)]
        pub source: Source,
        /// The prompt for this entry's rows. Default: the job's.
        pub prompt: Option<PromptStyle>,
        /// If any entry has one, each fills a share of every epoch in proportion to its weight, whatever its size.
        /// Default: 1 beside entries with weights; with none, an epoch has every row once.
        #[schemars(range(min = 0.000001, max = 1000000))]
        pub weight: Option<f64>,
    }

    #[derive(Copy, Eq)]
    pub enum PromptStyle {
        Cot,
        Direct,
        Dpl,
        Plain,
    }

    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.minNewTokens <= self.maxNewTokens",
        "message": "minNewTokens must not exceed maxNewTokens",
    }]))]
    pub struct Sampling {
        /// 0 takes the most likely token. Default: 1 in GRPO and with votes, 0 in other evaluations.
        #[schemars(range(min = 0, max = 10))]
        pub temperature: Option<f64>,
        /// Draws only from the most likely tokens that together have this probability.
        #[schemars(range(min = 0.0001, max = 1))]
        pub top_p: f64,
        /// A reply can't stop before this many tokens.
        #[schemars(range(max = 32768))]
        pub min_new_tokens: u32,
        /// A reply is cut at this many tokens.
        #[schemars(range(min = 1, max = 32768))]
        pub max_new_tokens: u32,
    }
}

impl HoldOut {
    /// None to split by video.
    pub fn column(&self) -> Option<&str> {
        self.by.as_ref().map(|by| by.0.as_str()).filter(|&by| by != "video")
    }
}

impl PromptStyle {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cot => "cot",
            Self::Direct => "direct",
            Self::Dpl => "dpl",
            Self::Plain => "plain",
        }
    }

    /// Whether it asks for <think> and <answer> blocks.
    pub fn reasons(self) -> bool {
        matches!(self, Self::Cot | Self::Dpl)
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: None, top_p: 0.95, min_new_tokens: 0, max_new_tokens: 768 }
    }
}
