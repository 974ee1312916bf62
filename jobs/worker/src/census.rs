//! What a job's rows are like, for a person who is about to train on them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use reelproof_data::Problem;
use reelproof_feed::{Example, Examples};
use reelproof_media::{FrameCount, Spacing};
use reelproof_spec::{Failure, Result, Work};
use reelproof_store::at_once;
use serde::Serialize;
use serde_json::json;

use crate::sizes::Texts;

const ROWS_COUNTED: usize = 1000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Census {
    /// Rows by type.
    tasks: BTreeMap<String, usize>,
    /// Rows by answer, of choices and of questions with yes or no.
    answers: BTreeMap<String, usize>,
    /// Rows by what they show: video, image or text.
    media: BTreeMap<&'static str, usize>,
    distinct_media: usize,
    seconds: Option<Spread>,
    /// Without the media's.
    prompt_tokens: Option<Spread>,
    reply_tokens: Option<Spread>,
    /// Of the distinct media.
    #[serde(skip)]
    pub uris: BTreeSet<String>,
    /// The first row with each.
    #[serde(skip)]
    first_rows: Vec<usize>,
}

#[derive(Serialize)]
struct Spread {
    /// How many were measured.
    count: usize,
    least: f64,
    median: f64,
    most: f64,
}

impl Spread {
    fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Some(Self {
            count: values.len(),
            least: *values.first()?,
            median: values[values.len() / 2],
            most: *values.last()?,
        })
    }
}

/// Up to `most` indices, spread evenly below `count`.
fn evenly(count: usize, most: usize) -> impl Iterator<Item = usize> {
    (0..count.min(most)).map(move |index| index * count / count.min(most))
}

impl Census {
    pub fn of(examples: &Examples) -> Result<Self> {
        let mut census = Self::default();
        for (index, example) in examples.each().enumerate() {
            let Example { row, media, .. } = example?;
            *census.tasks.entry(json!(row.problem).as_str().unwrap_or_default().into()).or_default() += 1;
            if matches!(row.problem, Problem::Choice | Problem::GroundedChoice | Problem::YesOrNo | Problem::Caption) {
                *census.answers.entry(row.answer).or_default() += 1;
            }
            let kind = media.as_ref().map_or("text", |media| if media.is_image() { "image" } else { "video" });
            *census.media.entry(kind).or_default() += 1;
            census.first_rows.extend(media.filter(|media| census.uris.insert(media.uri())).map(|_| index));
        }
        Ok(Self { distinct_media: census.uris.len(), ..census })
    }

    pub fn count_tokens(&mut self, texts: Texts, work: &Work, typed: bool) -> Result<()> {
        let examples = &texts.data.examples;
        let counts =
            evenly(examples.count(), ROWS_COUNTED).map(|index| texts.tokens(work, typed, &examples.get(index)?));
        let counts = counts.collect::<Result<Vec<_>>>()?;
        self.prompt_tokens = Spread::of(counts.iter().map(|(prompt, _)| *prompt as f64));
        self.reply_tokens = Spread::of(counts.iter().flat_map(|(_, replies)| replies).map(|&reply| reply as f64));
        Ok(())
    }

    /// Decodes a frame of up to `most` clips. Returns how many that were, and why any failed.
    pub fn open_clips(&mut self, examples: &Examples, most: usize) -> Result<(usize, Vec<Failure>)> {
        let rows = Vec::from_iter(evenly(self.first_rows.len(), most).map(|index| self.first_rows[index]));
        let opened = at_once(std::thread::available_parallelism().map_or(1, usize::from), &rows, |&index| {
            let example = examples.get(index)?;
            let clip = example.media.as_ref().map(|media| media.read_count(FrameCount::Exactly(1), Spacing::EndToEnd));
            match clip.transpose().map_err(|failure| failure.at(example.place())) {
                Err(failure) if failure.reason != reelproof_spec::Reason::InvalidData => Err(failure),
                other => Ok(other.map(|clip| Some(clip?.timeline?.duration))),
            }
        })?;
        self.seconds = Spread::of(opened.iter().flatten().flatten().copied());
        Ok((rows.len(), opened.into_iter().filter_map(Result::err).collect()))
    }
}

fn shares<K: fmt::Display>(counts: &BTreeMap<K, usize>) -> Option<String> {
    let total: usize = counts.values().sum();
    let share = |(name, &count): (&K, &usize)| format!("{name} {count} ({:.0}%)", 100.0 * count as f64 / total as f64);
    (total > 0).then(|| Vec::from_iter(counts.iter().map(share)).join(", "))
}

/// A line for each thing that is known.
impl fmt::Display for Census {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let spread = |spread: &Option<Spread>, things: &str| {
            let Spread { count, least, median, most } = spread.as_ref()?;
            let [least, median, most] = [least, median, most].map(|value| (value * 10.0).round() / 10.0);
            Some(format!("{least} to {most}, median {median}, in {count} {things}"))
        };
        let lines = [
            ("tasks", shares(&self.tasks)),
            ("answers", shares(&self.answers)),
            ("media", shares(&self.media).map(|shares| format!("{shares}; {} distinct", self.distinct_media))),
            ("seconds", spread(&self.seconds, "clips")),
            ("prompt tokens, without media", spread(&self.prompt_tokens, "rows")),
            ("reply tokens", spread(&self.reply_tokens, "replies")),
        ];
        lines
            .into_iter()
            .filter_map(|(name, line)| Some((name, line?)))
            .try_for_each(|(name, line)| writeln!(formatter, "{name}: {line}"))
    }
}
