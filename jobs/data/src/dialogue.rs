//! Conversations, as ShareGPT, LLaVA, ms-swift and TRL write them. Each of the assistant's turns is a row.

use reelproof_spec::excerpt;
use serde_json::Value;

use crate::fields::{Checked, Record, scalar, unwritten};
use crate::record::{clip, parts_of, problem_named, question};
use crate::{Dialogue, Message, Position, Problem, Row, checked_answer, inline_options, is_image, labelled};

/// The first three hold a whole conversation.
pub const FIELDS: [&str; 5] = ["messages", "conversations", "conversation", "prompt", "chosen"];
const MOST_MESSAGES: usize = 512;

pub fn is_dialogue(record: &Record) -> bool {
    let is_set = FIELDS[..4].iter().any(|name| record.has(name)) || record.0.get("chosen").is_some_and(Value::is_array);
    is_set && !["question", "problem", "caption", "positive"].iter().any(|name| record.has(name))
}

fn role_named(name: &str) -> Checked<&'static str> {
    match name.to_lowercase().as_str() {
        "system" => Ok("system"),
        "user" | "human" => Ok("user"),
        "assistant" | "gpt" | "model" => Ok("assistant"),
        _ => Err(format!("the role {} is not supported; use system, user or assistant", excerpt(name))),
    }
}

/// What a part says of its media is moved to the record, where other formats have it.
fn message(role: &str, content: Value, record: &mut Record) -> Checked<Message> {
    let mut message = Message { role: role.into(), content: String::new(), media: false };
    let Value::Array(parts) = content else { return Ok(Message { content: scalar("content", content)?, ..message }) };
    for part in parts {
        let mut part = Record::of(part)?;
        let field = match part.required(&["type"])?.as_str() {
            "text" => {
                message.content +=
                    part.take(&["text"]).as_ref().and_then(|(_, text)| text.as_str()).unwrap_or_default();
                continue;
            }
            "video" | "video_url" => "video",
            "image" | "image_url" => "image",
            other => {
                return Err(format!("a part of type {} is not supported; use text, video or image", excerpt(other)));
            }
        };
        if role != "user" || std::mem::replace(&mut message.media, true) {
            return Err(
                "a conversation may show one video or one image, in a turn of the user; remove the others".into()
            );
        }
        let own =
            part.take(&["video", "video_url", "image", "image_url", "url", "path"]).map(|(_, value)| (field, value));
        let times =
            [("start", "video_start"), ("end", "video_end")].map(|(field, name)| Some((field, part.take(&[name])?.1)));
        own.into_iter().chain(times.into_iter().flatten()).for_each(|(field, value)| record.set(field, value));
    }
    Ok(Message { content: message.content.trim().into(), ..message })
}

/// The field holds a list of messages, one message, or one text that `role` says.
fn messages(record: &mut Record, names: &[&str], role: &str) -> Checked<Vec<Message>> {
    let Some((name, value)) = record.take(names) else { return Ok(Vec::new()) };
    let is_messages = |value: &Value| value.is_object() || value.get(0).is_some_and(Value::is_object);
    let items = match Some(unwritten(value.clone())).filter(is_messages).unwrap_or(value) {
        Value::Array(items) => items,
        one @ Value::Object(_) => vec![one],
        text if !role.is_empty() => return Ok(vec![message(role, text, record)?]),
        _ => return Err(format!("`{name}` must be a list of messages, each with `role` and `content`")),
    };
    let mut all = Vec::new();
    for mut item in items.into_iter().map(Record::of).collect::<Checked<Vec<_>>>()? {
        let said = match item.text(&["role", "from"])? {
            Some(role) => vec![(role_named(&role)?, item.take(&["content", "value"]))],
            None if item.has("human") => {
                vec![("user", item.take(&["human"])), ("assistant", item.take(&["assistant"]))]
            }
            None => return Err(format!("a message in `{name}` has no `role` or `from`; add one")),
        };
        for (role, content) in said {
            let (_, content) = content.ok_or(format!("a message in `{name}` has no `content` or `value`; add one"))?;
            all.push(message(role, content, record)?);
        }
    }
    Ok(all)
}

/// With the worse reply to its last question, if there is one.
fn conversation(record: &mut Record) -> Checked<(Vec<Message>, Option<String>)> {
    let mut all = messages(record, &["system"], "system")?;
    all.retain(|message| !message.content.is_empty());
    let whole = messages(record, &FIELDS[..3], "")?;
    let mut start = if whole.is_empty() { messages(record, &["prompt"], "user")? } else { whole };
    let reply = messages(record, &["completion", "chosen"], "assistant")?;
    // `chosen` may repeat the prompt.
    if reply.iter().any(|message| message.role == "user")
        && reply.len() > start.len()
        && reply.iter().any(|one| start.first().is_none_or(|first| first.content == one.content))
    {
        start.clear();
    }
    all.extend(start.into_iter().chain(reply));
    let mut worse = messages(record, &["rejected", "rejected_response", "rejected_messages"], "assistant")?;
    let rejected = worse.pop();
    let before = &all[..all.len().saturating_sub(1)];
    if !before.ends_with(&worse) || rejected.as_ref().is_some_and(|worse| worse.role != "assistant") {
        return Err("the chosen and the rejected conversation may differ only in their last reply; correct them".into());
    }
    if all.len() > MOST_MESSAGES {
        return Err(format!("the conversation has {} messages; keep at most {MOST_MESSAGES}", all.len()));
    }
    let turns = all.iter().skip_while(|message| message.role == "system");
    if turns.clone().count() == 0
        || !turns.zip(["user", "assistant"].into_iter().cycle()).all(|(one, role)| one.role == role)
    {
        return Err(
            "after any system message, the user and the assistant must take turns, the user first; correct the roles"
                .into(),
        );
    }
    Ok((all, rejected.map(|message| message.content)))
}

/// Marks the turn that shows the media, and takes its one placeholder out. Any other stays text.
fn place_media(all: &mut [Message], media: Option<&str>) -> Checked<()> {
    let placeholders = match (all.iter().filter(|message| message.media).count(), media) {
        (0, None) | (1, Some(_)) => return Ok(()),
        (0, Some(path)) if is_image(path) => ["<image>", "<video>"],
        (0, Some(_)) => ["<video>", "<image>"],
        (_, None) => {
            return Err("a part of type video or image names no file; add it, there or in `videos` or `images`".into());
        }
        _ => return Err("a conversation may show one video or one image; remove the others".into()),
    };
    let first_with = |text: &str| all.iter().position(|one| one.role == "user" && one.content.contains(text));
    let found = placeholders.into_iter().find_map(|placeholder| Some((first_with(placeholder)?, placeholder)));
    let (index, placeholder) = found.unwrap_or((first_with("").unwrap_or(0), ""));
    all[index].content = all[index].content.replacen(placeholder, "", 1).trim().into();
    all[index].media = true;
    Ok(())
}

/// A question that lists its options is a choice, if its answer is one of them.
fn row(mut record: Record, clip: Row, dialogue: Dialogue) -> Checked<Row> {
    let reply = dialogue.reply.clone().unwrap_or_default();
    let (answer, reasoning) = parts_of(&record.text(&["solution", "answer"])?.unwrap_or_else(|| reply.clone()), None);
    let (asked, options) = inline_options(&dialogue.prompt);
    let is_choice = options.len() > 1 && checked_answer(Problem::Choice, answer.clone(), &options).is_ok();
    let lists_options = is_choice && !record.has("options");
    if lists_options {
        record.set("options", labelled(options));
    }
    let asked = if lists_options { &asked } else { &dialogue.prompt };
    record.set("question", if asked.is_empty() { Row::DESCRIBE } else { asked });
    record.set("answer", answer);
    if !record.has("reasoning") && !record.has("process") {
        record.set("reasoning", parts_of(&reply, None).1.or(reasoning));
    }
    let row = question(record, clip)?;
    if dialogue.rejected.is_some() && dialogue.rejected == dialogue.reply {
        return Err("the rejected reply is the same as the chosen one; change or remove it".into());
    }
    let rejected = dialogue.rejected.as_deref().map(|reply| crate::record::rejected(reply, None, &row));
    // Options from a field of their own have to be shown.
    let own_options = row.options.iter().filter(|option| !lists_options && !dialogue.prompt.contains(*option));
    let prompt = own_options.fold(dialogue.prompt.clone(), |prompt, option| prompt + "\n" + option);
    Ok(Row { rejected, dialogue: Some(Dialogue { prompt, ..dialogue }), ..row })
}

pub fn rows(mut record: Record, position: Position, root: Option<&str>) -> Checked<Vec<Row>> {
    let (mut all, rejected) = conversation(&mut record)?;
    let clip = clip(&mut record, position, root)?;
    place_media(&mut all, clip.media.as_deref())?;
    // Conversations have types of their own.
    record.0.retain(|name, value| name != "type" || value.as_str().is_some_and(|name| problem_named(name).is_ok()));
    let questions: Vec<_> = (0..all.len()).filter(|&index| all[index].role == "user").collect();
    let of_turn = |(turn, &index): (usize, &usize)| {
        let (is_last, mut clip) = (turn + 1 == questions.len(), clip.clone());
        if questions.len() > 1 {
            clip.id = format!("{}-{}", clip.id, turn + 1);
        }
        if !all[..=index].iter().any(|message| message.media) {
            clip = Row { media: None, frame_paths: Vec::new(), segment: Default::default(), ..clip };
        }
        let dialogue = Dialogue {
            earlier: all[..index].to_vec(),
            prompt: all[index].content.clone(),
            reply: all.get(index + 1).map(|message| message.content.clone()),
            rejected: rejected.clone().filter(|_| is_last),
        };
        if dialogue.reply.as_deref().is_none_or(str::is_empty)
            && !(is_last && (record.has("solution") || record.has("answer")))
        {
            return Err(format!("question {} has no reply; add the assistant's, or a `solution`", turn + 1));
        }
        row(if is_last { record.clone() } else { Record(Default::default()) }, clip, dialogue)
    };
    questions.iter().enumerate().map(of_turn).collect()
}
