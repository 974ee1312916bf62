//! A model's tokenizer and chat template. Only the template can write a special token; users' text stays text.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::files::read_optional_json;
use crate::{ModelError, Result};

/// The template is rendered around these stand-ins for the turns.
const QUESTION: &str = "\u{f8f0}";
const REPLY: &str = "\u{f8f1}";

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Special(u32),
}

/// A message before the question.
#[derive(Clone, Copy)]
pub struct Said<'a> {
    pub role: &'a str,
    pub text: &'a str,
    /// Whether the media goes here, and not with the question.
    pub shows_media: bool,
}

pub struct Chat {
    tokenizer: Arc<Tokenizer>,
    specials: BTreeMap<String, u32>,
    template: Environment<'static>,
    context: Value,
    /// The tokens that end a reply.
    pub stops: Vec<u32>,
}

/// The latest is kept: parsing is slow, and a process may prepare a job, run it, and go on to the next phase.
fn read_tokenizer(path: &Path) -> tokenizers::Result<Arc<Tokenizer>> {
    static LATEST: Mutex<Option<(Vec<u8>, Arc<Tokenizer>)>> = Mutex::new(None);
    let (bytes, mut latest) = (std::fs::read(path)?, LATEST.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some((_, tokenizer)) = latest.as_ref().filter(|(known, _)| *known == bytes) {
        return Ok(tokenizer.clone());
    }
    let mut tokenizer = Tokenizer::from_bytes(&bytes)?;
    tokenizer.with_padding(None).with_truncation(None)?;
    tokenizer.set_encode_special_tokens(true);
    Ok(latest.insert((bytes, tokenizer.into())).1.clone())
}

impl Chat {
    /// The files that [`Self::load`] reads.
    pub const FILES: [&str; 6] = [
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.json",
        "chat_template.jinja",
        "generation_config.json",
        "config.json",
    ];

    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer = read_tokenizer(&path).map_err(|error| ModelError::in_file(&path, error))?;
        let added = tokenizer.get_added_tokens_decoder().into_iter().filter(|(_, token)| token.special);
        let specials = added.map(|(id, token)| (token.content, id)).collect();

        let json = |name: &str| Ok::<Value, ModelError>(read_optional_json(&folder.join(name))?.unwrap_or_default());
        let (settings, separate) = (json("tokenizer_config.json")?, json("chat_template.json")?);
        let inline =
            [&separate, &settings].into_iter().find_map(|file| Some(file["chat_template"].as_str()?.to_owned()));
        let source = std::fs::read_to_string(folder.join("chat_template.jinja")).ok().or(inline);
        let source =
            source.ok_or_else(|| ModelError::in_file(folder, "it has no chat template; use an instruct model"))?;
        let named = |name: &str| settings[name].get("content").unwrap_or(&settings[name]).clone();

        // Only stop tokens are taken from the generation settings: a published `top_k: 1` would make a group identical.
        let stops = [json("generation_config.json")?, json("config.json")?].into_iter().find_map(|file| {
            let ids = file.get("eos_token_id").unwrap_or(&file["text_config"]["eos_token_id"]);
            serde_json::from_value(if ids.is_array() { ids.clone() } else { json!([ids]) }).ok()
        });
        Ok(Self {
            template: compile(source)
                .map_err(|error| ModelError::in_file(folder, format!("chat template: {error}")))?,
            context: json!({"bos_token": named("bos_token"), "eos_token": named("eos_token")}),
            stops: stops.ok_or_else(|| ModelError::in_file(folder, "generation_config.json names no eos_token_id"))?,
            tokenizer,
            specials,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.tokenizer.get_vocab_size(true)
    }

    pub fn specials(&self) -> &BTreeMap<String, u32> {
        &self.specials
    }

    pub(crate) fn special(&self, name: &str) -> Result<u32> {
        let missing = || ModelError::Invalid(format!("the model's tokenizer has no special token {name}"));
        self.specials.get(name).copied().ok_or_else(missing)
    }

    fn render(&self, messages: Value, add_generation_prompt: bool) -> Result<String> {
        let mut context = self.context.clone();
        context["messages"] = messages;
        context["add_generation_prompt"] = add_generation_prompt.into();
        let rendered = self.template.get_template("chat").and_then(|template| template.render(Serde(&context)));
        rendered.map_err(|error| ModelError::Invalid(format!("the model's chat template fails: {error}")))
    }

    /// `parts` go before the text in a model that takes typed content; a text model has `None`.
    fn message(role: &str, parts: Option<&[Value]>, text: &str) -> Value {
        let typed = parts.map(|parts| [parts, &[json!({"type": "text", "text": text})]].concat());
        json!({"role": role, "content": typed.map_or(text.into(), Value::from)})
    }

    /// The messages so far, the user's turn, and the start of the reply.
    pub fn question(&self, earlier: &[Said], parts: Option<&[Value]>, text: &str) -> Result<Vec<Piece>> {
        let last = Said { role: "user", text, shows_media: !earlier.iter().any(|said| said.shows_media) };
        let all = [earlier, &[last]].concat();
        let message = |said: &Said| {
            Self::message(said.role, parts.map(|parts| if said.shows_media { parts } else { &[] }), QUESTION)
        };
        let rendered = self.render(all.iter().map(message).collect(), true)?;
        self.fill(&rendered, QUESTION, &Vec::from_iter(all.iter().map(|said| said.text)))
    }

    /// What the model should write after [`Self::question`] to say `text`, through its stop token.
    pub fn reply(&self, typed: bool, text: &str) -> Result<Vec<u32>> {
        let parts = typed.then_some(&[][..]);
        let user = Self::message("user", parts, QUESTION);
        let start = self.render(json!([user]), true)?;
        let whole = self.render(json!([user, Self::message("assistant", parts, REPLY)]), false)?;
        let unusable =
            || ModelError::Invalid("the chat template doesn't continue its prompt and end with a stop token".into());
        let mut tokens =
            self.encode(&self.fill(whole.strip_prefix(&start).ok_or_else(unusable)?, REPLY, &[text])?)?;
        let stop = tokens.iter().position(|token| self.stops.contains(token)).ok_or_else(unusable)?;
        tokens.truncate(stop + 1);
        Ok(tokens)
    }

    fn fill(&self, rendered: &str, stand_in: &str, texts: &[&str]) -> Result<Vec<Piece>> {
        if rendered.matches(stand_in).count() != texts.len() {
            return Err(ModelError::Invalid("the model's chat template leaves out or repeats a message's text".into()));
        }
        let mut texts = texts.iter().map(|&text| Piece::Text(text.into()));
        Ok(rendered
            .split(stand_in)
            .flat_map(|around| self.split_specials(around).into_iter().chain(texts.next()))
            .collect())
    }

    fn split_specials(&self, mut text: &str) -> Vec<Piece> {
        let mut pieces = Vec::new();
        loop {
            let found = self.specials.iter().filter_map(|(name, &id)| Some((text.find(name)?, name.len(), id)));
            let Some((start, length, id)) = found.min_by_key(|&(start, length, _)| (start, usize::MAX - length)) else {
                pieces.push(Piece::Text(text.into()));
                return pieces;
            };
            pieces.extend([Piece::Text(text[..start].into()), Piece::Special(id)]);
            text = &text[start + length..];
        }
    }

    /// Neighbouring texts are encoded as one, so tokens merge across them as they do in transformers.
    pub fn encode(&self, pieces: &[Piece]) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for run in pieces.chunk_by(|a, b| matches!((a, b), (Piece::Text(_), Piece::Text(_)))) {
            let mut joined = String::new();
            for piece in run {
                match piece {
                    Piece::Text(text) => joined += text,
                    Piece::Special(id) => tokens.push(*id),
                }
            }
            if !joined.is_empty() {
                tokens.extend(self.tokenizer.encode_fast(joined, false).map_err(tokenizer_error)?.get_ids());
            }
        }
        Ok(tokens)
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let end = tokens.iter().position(|token| self.stops.contains(token)).unwrap_or(tokens.len());
        self.tokenizer.decode(&tokens[..end], false).map_err(tokenizer_error)
    }
}

fn tokenizer_error(error: tokenizers::Error) -> ModelError {
    ModelError::Invalid(format!("the model's tokenizer fails: {error}"))
}

/// With the settings that transformers gives Jinja.
fn compile(source: String) -> std::result::Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_template_owned("chat", source)?;
    Ok(environment)
}
