use serde::{Deserialize, Serialize};

const IMAGE_ENDINGS: [&str; 5] = ["bmp", "jpeg", "jpg", "png", "webp"];

/// One question. Its JSON form is the project's own record format.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// Not unique: real files repeat ids.
    pub id: String,
    /// A video, an image or a folder of frames, below the media root. None for a question in text alone.
    pub media: Option<String>,
    #[serde(rename = "type")]
    pub problem: Problem,
    pub question: String,
    /// Each with its label, as in "A. red".
    pub options: Vec<String>,
    /// For multiple choice, the option's letter.
    pub answer: String,
    pub reasoning: Option<String>,
    pub evidence: Vec<String>,
    #[serde(skip)]
    pub position: Position,
}

/// Where a record starts in its file, counted from 1. Many rows may share a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub row: usize,
}

impl std::fmt::Display for Position {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "line {}, row {}", self.line, self.row)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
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
}

impl Row {
    /// The options without their labels.
    pub fn option_texts(&self) -> impl Iterator<Item = &str> {
        self.options.iter().map(|option| option.split_once(". ").map_or(option.as_str(), |(_, text)| text))
    }
}

pub fn option_letter(index: usize) -> char {
    char::from(b'A' + index as u8)
}

/// By the name's ending.
pub fn is_image(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| IMAGE_ENDINGS.contains(&ending.to_lowercase().as_str()))
}
