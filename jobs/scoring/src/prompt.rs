//! How a row is put to a model, and the reply that it is taught.

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use reelproof_data::{Problem, Row};
use reelproof_spec::{Failure, PromptStyle, Reason, Result, Template, Templates};
use serde_json::{Value, json};

use crate::Unit;
use crate::templates::built_in;

/// The default templates, with a manifest's own in their places.
pub struct Prompts(Environment<'static>);

fn invalid(template: Template, problem: impl std::fmt::Display) -> Failure {
    Reason::InvalidSpec.because(format!("templates.{}: {problem}; correct the template", template.name()))
}

impl Default for Prompts {
    fn default() -> Self {
        Self::new(None).expect("the default templates are valid")
    }
}

impl Prompts {
    pub fn new(own: Option<&Templates>) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_filter("quoted", |value: minijinja::Value| json!(value).to_string());
        for &template in Template::ALL {
            let (name, (known, default)) = (template.name(), built_in(template));
            let text = own.and_then(|own| own.get(template)).unwrap_or(default).to_owned();
            environment.add_template_owned(name.clone(), text).map_err(|error| invalid(template, error))?;
            let used = environment.get_template(&name).map(|found| found.undeclared_variables(false));
            let is_unknown = |name: &&String| {
                !known.contains(&name.as_str()) && environment.globals().all(|(global, _)| global != *name)
            };
            if let Some(unknown) = used.unwrap_or_default().iter().filter(is_unknown).min() {
                return Err(invalid(template, format!("it has no variable {unknown}, only {known:?}")));
            }
        }
        Ok(Self(environment))
    }

    pub fn render(&self, template: Template, variables: Value) -> Result<String> {
        let text = self.0.get_template(&template.name()).and_then(|found| found.render(Serde(&variables)));
        text.map_err(|error| invalid(template, error))
    }

    /// `duration` is the clip's, if it is a video.
    pub fn question(&self, row: &Row, style: PromptStyle, duration: Option<f64>) -> Result<String> {
        let template = match style {
            PromptStyle::Plain => Template::Plain,
            _ if row.problem == Problem::Caption => return self.caption(&row.question, style.reasons()),
            PromptStyle::Direct => Template::Direct,
            PromptStyle::Cot => Template::Cot,
            PromptStyle::Dpl => Template::Dpl,
        };
        let mut variables = asking(row);
        if let (Some(dialogue), PromptStyle::Plain) = (&row.dialogue, style) {
            (variables["question"], variables["options"]) = (json!(dialogue.prompt), json!([]));
        }
        variables["duration"] = json!(duration.map(|seconds| (seconds * 10.0).round() / 10.0));
        self.render(template, variables)
    }

    pub fn caption(&self, caption: &str, described_first: bool) -> Result<String> {
        self.render(
            if described_first { Template::CaptionCot } else { Template::CaptionDirect },
            json!({"caption": caption}),
        )
    }

    pub fn visual_evidence(&self, row: &Row, reasoning: &str) -> Result<String> {
        let variables = json!({"question": row.question, "evidence": row.evidence, "reasoning": reasoning});
        self.render(Template::VisualEvidence, variables)
    }

    /// For `consistency` and `trace`, which put a question with units in place of the video.
    pub fn with_units(&self, template: Template, row: &Row, units: &[Unit]) -> Result<String> {
        let unit = |Unit { span: [start, end], description }: &Unit| json!({"start": start, "end": end, "description": description});
        let mut variables = asking(row);
        (variables["units"], variables["answer"]) = (units.iter().map(unit).collect(), json!(row.answer));
        self.render(template, variables)
    }
}

fn asking(row: &Row) -> Value {
    let form = match row.problem {
        Problem::Choice | Problem::GroundedChoice => "the letter of the right option",
        Problem::Numerical | Problem::Regression => "the number",
        Problem::Ocr => "the text exactly as it is written",
        Problem::FreeForm => "a short answer",
        Problem::Description => "the description",
        Problem::Grounding => "the start and the end in seconds, as in 1.5 to 4",
        Problem::Reordering => "the letters in that order, as in B, C, A",
        Problem::Caption | Problem::YesOrNo => "Yes or No",
    };
    let grounded = match row.problem {
        Problem::GroundedChoice => " After that, give the seconds that show it, as in <glue>[(1.5, 4)]</glue>.",
        _ => "",
    };
    json!({"question": row.question, "options": row.options, "form": form, "grounded": grounded})
}

pub fn target_text(row: &Row, style: PromptStyle) -> String {
    if let Some(reply) = row.dialogue.as_ref().and_then(|own| own.reply.clone()).filter(|_| style == PromptStyle::Plain)
    {
        return reply;
    }
    let spans: Vec<_> = row.spans.iter().map(|[start, end]| format!("({start}, {end})")).collect();
    let glue = (row.problem == Problem::GroundedChoice).then(|| format!("<glue>[{}]</glue>", spans.join(", ")));
    let answer = match &row.reasoning {
        Some(reasoning) if style != PromptStyle::Direct => {
            format!("<think>{reasoning}</think>\n<answer>{}</answer>", row.answer)
        }
        _ => row.answer.clone(),
    };
    answer + &glue.unwrap_or_default()
}
