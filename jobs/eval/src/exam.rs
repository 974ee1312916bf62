//! Every question of an evaluation, in one fixed order.

use std::ops::Range;

use reelproof_benchmarks::{Description, Prediction, Reply, Variant, describe};
use reelproof_feed::Example;
use reelproof_spec::{Common, Eval, Video};

pub struct Exam<'a> {
    pub questions: Vec<Question<'a>>,
    /// The questions of each benchmark with each number of frames.
    pub passes: Vec<(Range<usize>, Video)>,
    labels: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub example: &'a Example,
    /// The example's, in its benchmark.
    pub place: usize,
    pub variant: Variant,
    pub description: &'static Description,
}

impl<'a> Exam<'a> {
    pub fn new(spec: &Eval, common: &Common, examples: &'a [Example]) -> Self {
        let (mut questions, mut passes) = (Vec::new(), Vec::new());
        for pass in spec.passes(common) {
            let (start, description) = (questions.len(), describe(spec.benchmarks[pass.benchmark].name));
            for (place, example) in examples.iter().filter(|example| example.entry == pass.benchmark).enumerate() {
                let variants = spec.prompts.iter().map(|&prompt| Variant { prompt, frames: pass.frames });
                questions.extend(variants.map(|variant| Question { example, place, variant, description }));
            }
            passes.push((start..questions.len(), pass.video));
        }
        Self { questions, passes, labels: spec.labels() }
    }

    pub fn mark(&self, replies: impl IntoIterator<Item = Reply>) -> Vec<Prediction> {
        let predict = |(Question { example, variant, description, .. }, reply): (&Question, Reply)| {
            description.predict(&self.labels[example.entry], *variant, &example.row, reply)
        };
        self.questions.iter().zip(replies).map(predict).collect()
    }
}
