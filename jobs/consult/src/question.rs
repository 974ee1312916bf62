use reelproof_data::Message;
use reelproof_feed::Media;
use reelproof_store::digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What an evaluator is asked for.
pub const YES_OR_NO: Want = Want::Share(["Yes", "No"]);

#[derive(Clone)]
pub struct Question {
    pub text: String,
    pub media: Option<Media>,
    pub want: Want,
    /// Only a server that is being evaluated gets any.
    pub earlier: Vec<Message>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Want {
    /// `draw` tells samples for one prompt apart.
    Text { temperature: f64, most_tokens: u32, draw: u32 },
    /// The probability that the reply starts with the first word, over the sum of both words'.
    Share([&'static str; 2]),
    /// 1 or 0. A server need not give probabilities for this.
    Verdict,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub text: String,
    pub cut_short: bool,
    /// A share or a verdict.
    pub value: f64,
}

impl Want {
    pub fn greedy(most_tokens: u32) -> Self {
        Self::Text { temperature: 0.0, most_tokens, draw: 0 }
    }
}

impl Question {
    pub fn in_words(text: String, want: Want) -> Self {
        Self::about(None, text, want)
    }

    pub fn about(media: Option<Media>, text: String, want: Want) -> Self {
        Self { text, media, want, earlier: Vec::new() }
    }

    /// Equal for equal questions.
    pub fn key(&self) -> String {
        digest(json!([self.text, self.media.as_ref().map(Media::id), self.want]).to_string())
    }
}

impl From<f64> for Answer {
    fn from(value: f64) -> Self {
        Self { value, ..Self::default() }
    }
}
