//! The prompts that a manifest may replace.

use crate::{Step, Work};

macro_rules! templates {
    ($($(#[$doc:meta])* $field:ident $variant:ident,)*) => {
        crate::spec_type! {
            #[derive(Default)]
            pub struct Templates {
                $($(#[$doc])* #[schemars(length(min = 1, max = 4096))] pub $field: Option<String>,)*
            }

            #[derive(Copy, Eq, PartialOrd, Ord)]
            pub enum Template {
                $($variant,)*
            }
        }

        impl Template {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        impl Templates {
            pub fn get(&self, template: Template) -> Option<&str> {
                match template {
                    $(Template::$variant => self.$field.as_deref(),)*
                }
            }
        }
    };
}

templates! {
    /// A question, with nothing added.
    plain Plain,
    /// A question, to be answered at once.
    direct Direct,
    /// A question, to be reasoned about first.
    cot Cot,
    /// A question, to be answered from perception units.
    dpl Dpl,
    /// Asks whether a caption is true of a clip.
    caption_direct CaptionDirect,
    /// The same, after describing the clip.
    caption_cot CaptionCot,
    /// Asks the judge whether a reasoning uses the evidence.
    visual_evidence VisualEvidence,
    /// Asks the verifier whether an open answer is correct.
    verify Verify,
    /// Asks the reference model a question, with perception units in place of the video.
    consistency Consistency,
    /// Asks an evaluation's judge whether an open answer agrees with the true one.
    grade Grade,
    /// Asks the teacher for the facts behind a true answer.
    evidence Evidence,
    /// Asks for a description of a clip.
    describe Describe,
    /// Asks the writer to merge descriptions.
    merge Merge,
    /// Asks the writer to put one error into a caption.
    hallucinate Hallucinate,
    /// Asks the writer to take that error out again.
    correct Correct,
    /// Asks for a description of one frame.
    frame Frame,
    /// Asks the writer to gather frames' descriptions into events.
    events Events,
    /// Asks the writer for a trace that goes from events to the answer.
    trace Trace,
    /// The question of a reversal row.
    reversal Reversal,
    /// The question of a reordering row.
    reordering Reordering,
    /// A question and an answer as a caption.
    claim Claim,
    /// Asks the writer to make a question and an answer into a caption.
    statement Statement,
}

impl Template {
    /// As its field is named.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

impl Work {
    /// Whether replacing a template could change this work's result.
    pub fn may_use(&self, template: Template) -> bool {
        use Template::*;
        let Self::Curate(curate) = self else {
            return template <= CaptionCot
                || (matches!(self, Self::Grpo(_)) && template <= Consistency)
                || (template == Grade && self.eval().is_some_and(|eval| eval.judge.is_some()));
        };
        let used: &[Template] = match curate.step() {
            Step::Evidence(_) => &[Evidence, Describe],
            Step::Reversal => &[Reversal],
            Step::Captions(_) => &[Describe, Merge],
            Step::Pairs(_) => &[Hallucinate, Correct],
            Step::Debias(_) => &[],
            Step::Preferences(_) => &[CaptionDirect, CaptionCot],
            Step::ColdStart(_) => &[Frame, Events, Trace, Reordering, CaptionDirect],
            Step::Reordering => &[Reordering],
            Step::Claims(_) => &[Claim, Statement],
        };
        used.contains(&template)
    }
}
