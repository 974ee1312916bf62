//! `reelproof worker` processes, started as the operator starts pods.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Project, Ran, with};

pub struct Pods<'a> {
    project: &'a Project,
    pub order: Value,
}

impl<'a> Pods<'a> {
    /// `phase` is as in a TrainingRun, with paths relative to the project.
    pub fn new(project: &'a Project, mut phase: Value) -> Self {
        let fields = phase.as_object_mut().unwrap();
        let kind = fields.remove("name").unwrap();
        let (work, checkpoint) = (fields.remove(kind.as_str().unwrap()), fields.remove("checkpoint"));
        let common =
            with(json!({"model": "model", "storage": {"uri": "reelproof-storage"}, "video": {"maxFrames": 4}}), phase);
        Self {
            project,
            order: json!({"spec": {"common": common, "checkpoint": checkpoint, "work": {kind.as_str().unwrap(): work}}}),
        }
    }

    /// With a disk of its own.
    pub fn command(&self, node: usize) -> Command {
        let mut command = self.project.command(&[
            "worker",
            "--port",
            "0",
            "--secrets",
            "secrets",
            "--summary",
            &format!("summary-{node}"),
        ]);
        command.env("REELPROOF_ORDER", self.order.to_string()).env("JOB_COMPLETION_INDEX", node.to_string());
        command.env("HF_HUB_CACHE", self.project.path(&format!("hub-{:x}", rand::random::<u64>())));
        command
            .env("REELPROOF_CACHE", self.project.path(&format!("cache-{node}")))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Its JSON is the pod's summary.
    pub fn wait(&self, node: usize, pod: Child) -> Ran {
        let ran = Ran::from(pod.wait_with_output().unwrap());
        let summary = std::fs::read(self.project.path(&format!("summary-{node}"))).unwrap_or_default();
        Ran { json: serde_json::from_slice(&summary).unwrap_or_default(), ..ran }
    }

    pub fn alone(&self) -> Ran {
        self.wait(0, self.command(0).spawn().unwrap())
    }

    pub fn prepared(mut self) -> Self {
        self.order["pins"] = self.alone().succeeded().json["outcome"]["prepared"]["pins"].take();
        self
    }

    pub fn start(&mut self, nodes: usize) -> Vec<Child> {
        self.order["spec"]["common"]["resources"]["nodes"] = nodes.into();
        let leader = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        (0..nodes).map(|node| self.command(node).env("REELPROOF_LEADER", &leader).spawn().unwrap()).collect()
    }

    pub fn wait_all(&self, pods: Vec<Child>) -> Vec<Ran> {
        pods.into_iter().enumerate().map(|(node, pod)| self.wait(node, pod)).collect()
    }

    /// Runs to the end, and gives the result in the form of a one-phase run's.
    pub fn finish(&mut self, nodes: usize) -> Ran {
        let pods = self.start(nodes);
        let mut ran = self.wait_all(pods).into_iter().map(Ran::succeeded).collect::<Vec<_>>().remove(0);
        ran.json = json!({"status": {"phases": [ran.json["outcome"]["finished"]]}});
        ran
    }
}
