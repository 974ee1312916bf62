//! Reaches a cluster through kubectl, and so with all of its ways of logging in.

use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use reelproof_spec::{Reason, excerpt};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Kubectl {
    /// The resource's namespace. [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// A kubeconfig context. [default: the current one]
    #[arg(long)]
    context: Option<String>,
    /// A kubeconfig file. [default: as kubectl has it]
    #[arg(long)]
    kubeconfig: Option<String>,
}

pub const NOT_INSTALLED: &str = "cannot run kubectl; install it, and put it on PATH";

impl Kubectl {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let (mut command, settings) = (
            Command::new("kubectl"),
            [("namespace", &self.namespace), ("context", &self.context), ("kubeconfig", &self.kubeconfig)],
        );
        command
            .args(arguments)
            .args(settings.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))));
        command
    }

    pub fn list(&self, kinds: &str, selector: &str) -> anyhow::Result<Vec<Value>> {
        let output = self
            .command(&["get", kinds, selector, "--output=json"])
            .stdin(Stdio::inherit())
            .output()
            .context(NOT_INSTALLED)?;
        if !output.status.success() {
            bail!("kubectl failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(serde_json::from_value(serde_json::from_slice::<Value>(&output.stdout)?["items"].take())?)
    }

    /// By NAME, or by KIND/NAME where several kinds have it.
    pub fn find(&self, name: &str) -> anyhow::Result<Value> {
        let (kind, name) = name.split_once('/').unwrap_or(("reelproof", name));
        let is_plain = |text: &str| {
            text.starts_with(char::is_alphanumeric)
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let found = if is_plain(kind) && is_plain(name) {
            self.list(kind, &format!("--field-selector=metadata.name={name}"))?
        } else {
            Vec::new()
        };
        match <[Value; 1]>::try_from(found) {
            Ok([only]) => Ok(only),
            Err(none) if none.is_empty() => Err(Reason::InputNotFound
                .because(format!("no run, job or schedule is named {}; check the name and --namespace", excerpt(name)))
                .into()),
            Err(several) => Err(Reason::InvalidSpec
                .because(format!("several kinds have that name; write it as {}/{name}", text(&several[0]["kind"])))
                .into()),
        }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
