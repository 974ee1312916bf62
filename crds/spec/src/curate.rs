//! The steps that make training data.

use crate::{Consultant, Role, Seat, Source, spec_type};

spec_type! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "[has(self.evidence), has(self.reversal), has(self.captions), has(self.pairs), has(self.debias), has(self.preferences), has(self.coldStart), has(self.reordering), has(self.claims)].exists_one(named, named)",
        "message": "set exactly one of evidence, reversal, captions, pairs, debias, preferences, coldStart, reordering and claims; write {} for its defaults",
    }]))]
    pub struct Curate {
        /// The files to read.
        #[schemars(length(min = 1, max = 32))]
        pub data: Vec<Source>,
        /// What a model writes is cut at this many tokens.
        #[serde(default = "default_max_new_tokens")]
        #[schemars(range(min = 1, max = 32768))]
        pub max_new_tokens: u32,
        /// Gives each question the visual facts behind its true answer.
        pub evidence: Option<Evidence>,
        /// Makes questions on forward and reversed playback, from Reversed-in-Time records.
        pub reversal: Option<NoSettings>,
        /// Describes each segment several times, and merges the descriptions.
        pub captions: Option<Captions>,
        /// Makes a false and a true caption of each description.
        pub pairs: Option<Pairs>,
        /// Drops the pairs whose words give their labels away.
        pub debias: Option<Debias>,
        /// Makes preference pairs of the captions on which the job's model wavers.
        pub preferences: Option<Preferences>,
        /// Writes traces with perception units, for questions and for reordering tasks.
        pub cold_start: Option<ColdStart>,
        /// Makes a question on the order of each video's described segments.
        pub reordering: Option<NoSettings>,
        /// Turns questions and their answers into captions to judge.
        pub claims: Option<Claims>,
    }

    pub struct NoSettings {}

    #[derive(Default)]
    #[serde(default)]
    pub struct Evidence {
        /// Sees the media. Default: the job's model.
        pub teacher: Option<Consultant>,
        /// facts are written with the question and its answer in hand; a caption is written without them.
        pub form: EvidenceForm,
    }

    #[derive(Copy, Default)]
    pub enum EvidenceForm {
        #[default]
        Facts,
        Caption,
    }

    #[serde(default)]
    pub struct Captions {
        /// Each sees the segment. Default: the job's model.
        #[schemars(length(max = 4))]
        pub describers: Vec<Consultant>,
        /// Descriptions drawn from each describer.
        #[schemars(range(min = 1, max = 16))]
        pub samples: u32,
        /// Merges them, without the video. Default: the job's model.
        pub writer: Option<Consultant>,
    }

    #[serde(default)]
    pub struct Pairs {
        /// Writes both captions, without the video. Default: the job's model.
        pub writer: Option<Consultant>,
        /// The kinds of error, which descriptions get in turn: attribute, quantity, action, conflation and order.
        #[schemars(length(min = 1, max = 5), extend("x-kubernetes-list-type" = "set"))]
        pub types: Vec<Hallucination>,
        /// Pairs made from each description.
        #[schemars(range(min = 1, max = 5))]
        pub per_description: u32,
    }

    #[derive(Copy)]
    pub enum Hallucination {
        Attribute,
        Quantity,
        Action,
        Conflation,
        Order,
    }

    #[serde(default)]
    pub struct Debias {
        /// How often words are counted and pairs dropped.
        #[schemars(range(min = 1, max = 100))]
        pub rounds: u32,
        /// How many give-away words are found on each side in a round.
        #[schemars(range(min = 1, max = 1000))]
        pub words: u32,
        /// The share of each side's captions that a round drops, with their pairs.
        #[schemars(range(min = 0.0001, max = 0.5))]
        pub share: f64,
        /// A rarer word than this is never a give-away.
        #[schemars(range(min = 1, max = 1000000))]
        pub min_count: u32,
        /// Pairs put into review.jsonl for people to check.
        #[schemars(range(max = 100000))]
        pub review: u32,
    }

    #[serde(default)]
    pub struct Preferences {
        /// Verdicts drawn on each caption.
        #[schemars(range(min = 2, max = 64))]
        pub samples: u32,
        /// The temperature that they are drawn at.
        #[schemars(range(min = 0.01, max = 10))]
        pub temperature: f64,
        /// Which pairs are built: direct, reasoning or both.
        pub build: PairForm,
    }

    #[derive(Copy)]
    pub enum PairForm {
        Direct,
        Reasoning,
        Both,
    }

    #[serde(default)]
    pub struct ColdStart {
        /// Describes each frame. Default: the job's model.
        pub captioner: Option<Consultant>,
        /// Writes the events and the trace, without the video. Default: the job's model.
        pub writer: Option<Consultant>,
        /// Checks each perception unit against its segment. Default: none, so only the format is checked.
        pub evaluator: Option<Consultant>,
        /// A trace is dropped if the evaluator gives any of its units less support than this.
        #[schemars(range(min = 0, max = 1))]
        pub min_support: f64,
    }

    #[derive(Default)]
    pub struct Claims {
        /// Writes each caption as one plain sentence. Default: none, so the question and the answer are quoted.
        pub writer: Option<Consultant>,
    }
}

/// The one step that a job names.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Evidence(&'a Evidence),
    Reversal,
    Captions(&'a Captions),
    Pairs(&'a Pairs),
    Debias(&'a Debias),
    Preferences(&'a Preferences),
    ColdStart(&'a ColdStart),
    Reordering,
    Claims(&'a Claims),
}

impl Curate {
    /// For a spec that has passed its schema.
    pub fn step(&self) -> Step<'_> {
        let named = [
            self.evidence.as_ref().map(Step::Evidence),
            self.captions.as_ref().map(Step::Captions),
            self.pairs.as_ref().map(Step::Pairs),
            self.debias.as_ref().map(Step::Debias),
            self.preferences.as_ref().map(Step::Preferences),
            self.cold_start.as_ref().map(Step::ColdStart),
            self.reordering.as_ref().map(|_| Step::Reordering),
            self.claims.as_ref().map(Step::Claims),
        ];
        named.into_iter().flatten().next().unwrap_or(Step::Reversal)
    }

    pub(crate) fn inputs_mut(&mut self) -> (Vec<&mut Source>, Vec<Seat<'_>>) {
        let mut seats = Vec::new();
        if let Some(Evidence { teacher, .. }) = &mut self.evidence {
            seats.push((Role::Teacher, teacher.as_mut()));
        }
        if let Some(Captions { describers, writer, .. }) = &mut self.captions {
            seats.extend(describers.is_empty().then_some((Role::Describer(0), None)));
            seats.extend(describers.iter_mut().enumerate().map(|(index, one)| (Role::Describer(index), Some(one))));
            seats.push((Role::Writer, writer.as_mut()));
        }
        if let Some(Pairs { writer, .. }) = &mut self.pairs {
            seats.push((Role::Writer, writer.as_mut()));
        }
        seats.extend(self.preferences.is_some().then_some((Role::Evaluator, None)));
        if let Some(ColdStart { captioner, writer, evaluator, .. }) = &mut self.cold_start {
            seats.extend([(Role::Captioner, captioner.as_mut()), (Role::Writer, writer.as_mut())]);
            seats.extend(evaluator.as_mut().map(|evaluator| (Role::Evaluator, Some(evaluator))));
        }
        if let Some(Claims { writer: Some(writer) }) = &mut self.claims {
            seats.push((Role::Writer, Some(writer)));
        }
        (self.data.iter_mut().collect(), seats)
    }
}

impl Step<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Evidence(_) => "evidence",
            Self::Reversal => "reversal",
            Self::Captions(_) => "captions",
            Self::Pairs(_) => "pairs",
            Self::Debias(_) => "debias",
            Self::Preferences(_) => "preferences",
            Self::ColdStart(_) => "coldStart",
            Self::Reordering => "reordering",
            Self::Claims(_) => "claims",
        }
    }
}

fn default_max_new_tokens() -> u32 {
    768
}

impl Default for Captions {
    fn default() -> Self {
        Self { describers: Vec::new(), samples: 3, writer: None }
    }
}

impl Default for Pairs {
    fn default() -> Self {
        use Hallucination::*;
        Self { writer: None, types: vec![Attribute, Quantity, Action, Conflation, Order], per_description: 1 }
    }
}

impl Default for Debias {
    fn default() -> Self {
        Self { rounds: 15, words: 30, share: 0.02, min_count: 5, review: 100 }
    }
}

impl Default for Preferences {
    fn default() -> Self {
        Self { samples: 8, temperature: 1.0, build: PairForm::Both }
    }
}

impl Default for ColdStart {
    fn default() -> Self {
        Self { captioner: None, writer: None, evaluator: None, min_support: 0.5 }
    }
}
