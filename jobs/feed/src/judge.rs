//! A judge that is a model in this process. It is made to choose: its verdict is the likelier of "1" and "0".

use reelproof_model::{ModelError, Prompt};
use reelproof_scoring::{Judge, Verdict};
use reelproof_spec::Result;

use crate::{Loaded, model_failure};

pub struct ModelJudge(pub Loaded);

fn common_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl ModelJudge {
    fn judge(&self, prompts: &[String]) -> Result<Vec<Verdict>, ModelError> {
        let Loaded { model, adapter } = &self.0;
        let (yes, no) = (model.reply("1")?, model.reply("0")?);
        // A reply may open with a token of its own for a space.
        let fork = common_length(&yes, &no);
        let (Some(&yes_token), Some(&no_token)) = (yes.get(fork), no.get(fork)) else {
            return Err(ModelError::Invalid("the judge's tokenizer doesn't tell 1 from 0".into()));
        };
        let prompts = prompts.iter().map(|text| model.prompt(None, text)).collect::<Result<Vec<Prompt>, _>>()?;
        let Some(first) = prompts.first() else { return Ok(Vec::new()) };

        // A group's prompts differ only from the reasoning on.
        let shared = |prompt: &Prompt| common_length(&first.tokens, &prompt.tokens).min(prompt.tokens.len() - 1);
        let policy = model.policy(adapter.as_ref())?;
        let prefix = policy.prefix(first, prompts.iter().map(shared).min().unwrap_or(0))?;
        let rests: Vec<_> = prompts.iter().map(|prompt| [prefix.rest(prompt), &yes[..fork]].concat()).collect();
        let logits = policy.next_logits(&prefix, &rests.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let of = |token: u32| logits.narrow(1, token as usize, 1);
        let margins: Vec<f32> = (of(yes_token)? - of(no_token)?)?.flatten_all()?.to_vec1()?;
        let verdict = |margin: f32| match margin {
            margin if margin.is_finite() => Ok(margin > 0.0),
            _ => Err("the judge's logits are not finite".to_owned()),
        };
        Ok(margins.into_iter().map(verdict).collect())
    }
}

impl Judge for ModelJudge {
    fn verdicts(&self, prompts: &[String]) -> Result<Vec<Verdict>> {
        match self.judge(prompts) {
            Err(ModelError::TooLong { limit, .. }) => {
                Ok(vec![Err(format!("a reasoning is longer than the judge's {limit} tokens")); prompts.len()])
            }
            other => other.map_err(model_failure),
        }
    }
}
