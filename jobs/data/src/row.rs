use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A start and an end, in seconds.
pub type Span = [f64; 2];

/// One question. Its JSON form is the project's own record format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Row {
    /// Not unique: real files repeat ids.
    pub id: String,
    /// A video, an image or a folder of frames: a path below the media root, or a data URI. None for text alone.
    pub media: Option<String>,
    /// For a video that is a list of images. `media` is then only its name.
    #[serde(rename = "framePaths", skip_serializing_if = "Vec::is_empty")]
    pub frame_paths: Vec<String>,
    #[serde(flatten)]
    pub segment: Segment,
    #[serde(rename = "type")]
    pub problem: Problem,
    /// For a caption, the caption.
    pub question: String,
    /// Each with its label, as in "A. red".
    pub options: Vec<String>,
    /// For a choice, the option's letter.
    pub answer: String,
    pub reasoning: Option<String>,
    pub evidence: Vec<String>,
    /// Where in the clip the answer is seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Span>,
    #[serde(flatten)]
    pub rejected: Option<Rejected>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialogue: Option<Dialogue>,
    #[serde(flatten)]
    pub notes: Notes,
    #[serde(skip)]
    pub position: Position,
}

/// For a turn of a conversation: what came before, and its own texts as they were written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Dialogue {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Message>,
    pub prompt: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Message {
    /// system, user or assistant.
    pub role: String,
    pub content: String,
    /// Whether the row's media is shown here, and not with its own question.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub media: bool,
}

/// The part of a video that a row is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Segment {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reversed: bool,
}

/// The worse reply of a preference pair.
#[derive(Clone, Debug, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Rejected {
    #[serde(rename = "rejected")]
    pub answer: String,
    #[serde(rename = "rejectedReasoning", skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
}

/// What a model never sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, BorshSerialize, BorshDeserialize)]
pub struct Notes {
    /// Shared by rows that belong together, such as a true caption and a false one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// Who made the labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<String>,
    /// In a data job's output, which of its report's media roots the media is below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<usize>,
    /// For custom rewards.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[borsh(serialize_with = "write_json", deserialize_with = "read_json")]
    pub metadata: Option<Value>,
    /// In a published benchmark, each as "facet: value". The first says which part of it the row is in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
    /// Other paths at which a published benchmark's copies keep the media.
    #[serde(skip)]
    pub elsewhere: Vec<String>,
    /// Its value in the column that rows are held out by.
    #[serde(skip)]
    pub group: Option<String>,
}

fn write_json(value: &Option<Value>, out: &mut impl std::io::Write) -> std::io::Result<()> {
    BorshSerialize::serialize(&value.as_ref().map(Value::to_string), out)
}

fn read_json(bytes: &mut impl std::io::Read) -> std::io::Result<Option<Value>> {
    Ok(Option::<String>::deserialize_reader(bytes)?.map(|text| serde_json::from_str(&text)).transpose()?)
}

/// Where a record starts in its file, counted from 1. Many records may share a line, and some give several rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Position {
    pub line: usize,
    pub row: usize,
}

impl std::fmt::Display for Position {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "line {}, row {}", self.line, self.row)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub enum Problem {
    #[serde(rename = "multiple choice")]
    Choice,
    #[serde(rename = "numerical")]
    Numerical,
    #[serde(rename = "OCR")]
    Ocr,
    #[default]
    #[serde(rename = "free-form")]
    FreeForm,
    #[serde(rename = "regression")]
    Regression,
    #[serde(rename = "temporal grounding")]
    Grounding,
    #[serde(rename = "grounded choice")]
    GroundedChoice,
    #[serde(rename = "reordering")]
    Reordering,
    #[serde(rename = "yes or no")]
    YesOrNo,
    /// Whether a caption is true of the clip.
    #[serde(rename = "caption")]
    Caption,
    /// The answer says what the clip shows.
    #[serde(rename = "description")]
    Description,
}

impl Row {
    /// The question of a description that has no other.
    pub const DESCRIBE: &str = "Describe what happens in the video.";

    /// Here, where the code is optimised hard.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, self).expect("a row has only string keys");
    }

    /// The messages before its question.
    pub fn earlier(&self) -> &[Message] {
        self.dialogue.as_ref().map_or(&[], |dialogue| &dialogue.earlier)
    }

    /// For reports, which have no room for a data URI.
    pub fn media_name(&self) -> Option<String> {
        let short = |media: &str| format!("inline:{}", &blake3::hash(media.as_bytes()).to_hex()[..16]);
        self.media.as_ref().map(|media| if crate::is_inline(media) { short(media) } else { media.clone() })
    }

    /// The options without their labels.
    pub fn option_texts(&self) -> impl Iterator<Item = &str> {
        self.options.iter().map(|option| option.split_once(". ").map_or(option.as_str(), |(_, text)| text))
    }

    /// The answer as words, where it is a letter.
    pub fn answer_text(&self) -> &str {
        let mut options = self.option_texts().enumerate();
        options
            .find(|(index, _)| self.answer == option_letter(*index).to_string())
            .map_or(&self.answer, |(_, text)| text)
    }

    pub fn is_true_caption(&self) -> bool {
        self.problem == Problem::Caption && self.answer == yes_or_no(true)
    }

    /// A row about the same clip, with no question yet.
    pub fn about_the_same_clip(&self, id: String) -> Self {
        let notes = Notes { pair: None, ..self.notes.clone() };
        let (media, frame_paths) = (self.media.clone(), self.frame_paths.clone());
        Self { id, media, frame_paths, segment: self.segment, notes, position: self.position, ..Self::default() }
    }

    /// One of two captions of the same clip, which share `pair`.
    pub fn caption(&self, pair: &str, text: &str, is_true: bool) -> Self {
        let mut row = self.about_the_same_clip(format!("{pair}-{is_true}"));
        row.notes.pair = Some(pair.into());
        Self { problem: Problem::Caption, question: text.into(), answer: yes_or_no(is_true).into(), ..row }
    }

    /// The row as it would be if the worse reply were right. For a caption, that is by default the other verdict.
    pub fn with_rejected_reply(&self) -> Option<Self> {
        let other = || Rejected { answer: yes_or_no(!self.is_true_caption()).into(), reasoning: None };
        let Rejected { answer, reasoning } = self.rejected.clone().or((self.problem == Problem::Caption).then(other))?;
        let dialogue = self.dialogue.clone().map(|own| Dialogue { reply: own.rejected.clone(), ..own });
        Some(Self { answer, reasoning, dialogue, ..self.clone() })
    }
}

pub fn yes_or_no(yes: bool) -> &'static str {
    if yes { "Yes" } else { "No" }
}

pub fn option_letter(index: usize) -> char {
    char::from(b'A' + index as u8)
}

pub fn labelled<S: AsRef<str>>(options: impl IntoIterator<Item = S>) -> Vec<String> {
    options
        .into_iter()
        .enumerate()
        .map(|(index, text)| format!("{}. {}", option_letter(index), text.as_ref()))
        .collect()
}
