//! A namespace and a bucket prefix for one test, driven through kubectl and rclone.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use `make e2e`"))
}

/// Standard output, or standard error if the command fails.
pub fn output_of(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub struct Space {
    pub name: String,
}

impl Space {
    /// Under Pod Security `restricted`, with the S3 keys in the Secret `s3` and the parity fixtures in `inputs`.
    pub fn new(test: &str) -> Self {
        let space = Self { name: format!("{test}-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()) };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        space
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space.name, "labels": labels}}))
            .unwrap();
        space.add_secret("s3");
        space.upload(&repository("tests/parity/fixtures"), "inputs");
        space
    }

    pub fn add_secret(&self, name: &str) {
        let keys = json!({"AWS_ACCESS_KEY_ID": variable("AWS_ACCESS_KEY_ID"), "AWS_SECRET_ACCESS_KEY": variable("AWS_SECRET_ACCESS_KEY")});
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys}))
            .unwrap();
    }

    pub fn uri(&self, path: &str) -> String {
        format!("s3://{}/{}/{path}", variable("REELPROOF_E2E_BUCKET"), self.name)
    }

    pub fn storage(&self, path: &str) -> Value {
        json!({"uri": self.uri(path), "endpoint": variable("AWS_ENDPOINT_URL"), "secretRef": {"name": "s3"}})
    }

    pub fn upload(&self, folder: &Path, path: &str) {
        rclone(&["copy", "--copy-links", folder.to_str().unwrap(), &self.uri(path)]);
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.args(["--namespace", &self.name]).args(arguments.split(' '));
        command
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        output_of(&mut self.command(arguments), "").unwrap()
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    pub fn apply(&self, manifest: impl ToString) -> Result<String, String> {
        output_of(&mut self.command("apply -f -"), &manifest.to_string())
    }

    /// `reelproof` itself, with a cache in `folder`.
    pub fn reelproof(&self, folder: &Path, arguments: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap().with_file_name("../reelproof"));
        command.args(arguments.split(' ')).current_dir(folder).env("REELPROOF_CACHE", folder);
        command
    }

    /// The fields of an SFT job on the fixtures' rows.
    pub fn sft(&self, steps: u32) -> Value {
        json!({"data": [{"uri": self.uri("inputs/rows.json")}], "steps": steps})
    }

    /// A run of one such phase, with the fields of `more`.
    pub fn run(&self, name: &str, steps: u32, mut more: Value) -> Value {
        more["phases"] = json!([{"name": "sft", "sft": self.sft(steps)}]);
        self.resource("TrainingRun", name, more)
    }

    /// A resource with the tiny model and this space's storage, and the fields of `spec`.
    pub fn resource(&self, kind: &str, name: &str, spec: Value) -> Value {
        let mut whole = json!({"model": self.uri("inputs/tiny-smolvlm"), "storage": self.storage("storage"), "video": {"maxFrames": 4}});
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        json!({"apiVersion": "reelproof.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": whole})
    }

    /// Polls until the status passes `test`, and returns it. A resource that fails first fails the test.
    #[track_caller]
    pub fn status_when(&self, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(400);
        loop {
            let status = self.get(what)["status"].take();
            if test(&status) {
                return status;
            }
            assert!(
                Instant::now() < deadline && status["state"] != "Failed",
                "{what}: {status:#}\n{}",
                self.kubectl("get pods,events")
            );
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    #[track_caller]
    pub fn reaches(&self, what: &str, state: &str) -> Value {
        self.status_when(what, |status| status["state"] == state)
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        // Best effort: a second panic would hide the test's own.
        let _ = output_of(&mut self.command(&format!("delete namespace {} --wait=false", self.name)), "");
    }
}

pub fn rclone(arguments: &[&str]) -> String {
    output_of(Command::new("rclone").args(arguments.iter().map(|argument| argument.replace("s3://", ":s3:"))), "")
        .unwrap()
}

/// The reason and the message for a status.
pub fn explanation(status: &Value) -> String {
    format!(
        "{}: {}",
        status["conditions"][0]["reason"].as_str().unwrap_or_default(),
        status["conditions"][0]["message"].as_str().unwrap_or_default()
    )
}

pub fn weights_hash(output: &Value) -> String {
    rclone(&["md5sum", "--download", &format!("{}/adapter_model.safetensors", output.as_str().unwrap())])
}

/// Polls until there is a value.
#[track_caller]
pub fn eventually<T>(seconds: u64, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(Instant::now() < deadline, "it didn't happen within {seconds} s");
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn resumed_step(log: &str) -> Option<u64> {
    log.split("resuming after step ").nth(1)?.lines().next()?.parse().ok()
}
