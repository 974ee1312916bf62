//! A job's memory plan: the fastest pace at which its largest possible row fits.

use std::fmt;

use reelproof_eval::{MOST_SEQUENCES, MOST_TOKENS};
use reelproof_model::{Architecture, Footprint, Hardware, Pace, Sizes, Trained, Workload};
use reelproof_spec::{Common, Reason, Result, Work};
use serde::Serialize;

/// The program, its tokenizers and its allocator's slack; on a GPU, CUDA's context and NCCL's buffers.
const OVERHEAD_ON_CPU: usize = 200 << 20;
const OVERHEAD_ON_GPU: usize = 2560 << 20;
/// A faster pace is taken only if it leaves a tenth free.
const COMFORTABLE_SHARE: f64 = 0.9;
/// A judge's prompt beside the reasoning that it judges.
const JUDGE_PROMPT_TOKENS: usize = 512;

/// The bytes that one rank may use.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Capacity {
    Gpu(usize),
    Pod(usize),
    Machine(usize),
}

impl Capacity {
    pub fn of_host(common: &Common, in_pod: bool) -> Self {
        let limit = common.resources.as_ref().and_then(|resources| resources.memory.as_ref()?.bytes());
        let read = |path: &str| std::fs::read_to_string(path).ok();
        let installed = read("/proc/meminfo").and_then(|text| text.split_whitespace().nth(1)?.parse::<usize>().ok());
        let groups = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        let limits = groups.into_iter().filter_map(|path| read(path)?.trim().parse().ok());
        let machine = limits.chain(installed.map(|kib| kib << 10)).min().unwrap_or(usize::MAX);
        limit.filter(|_| in_pod).map_or(Self::Machine(machine), Self::Pod)
    }

    fn bytes(self) -> usize {
        let (Self::Gpu(bytes) | Self::Pod(bytes) | Self::Machine(bytes)) = self;
        bytes
    }
}

pub struct Models<'a> {
    pub trained: &'a Architecture,
    /// Of the adapter that the job starts with, or 0.
    pub starting_rank: usize,
    pub judge: Option<&'a Architecture>,
}

/// Sizes are in bytes, for one rank.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemoryPlan {
    pub total: usize,
    pub fits: bool,
    capacity: Capacity,
    ranks: usize,
    #[serde(flatten)]
    parts: Footprint,
    judge: usize,
    largest_row: Sizes,
    /// Replies in one micro-batch.
    micro_batch: usize,
    pub pace: Pace,
    #[serde(skip)]
    trained: Trained,
}

fn workload(work: &Work, starting_rank: usize, sizes: Sizes, ranks: usize) -> Workload {
    let trained = work.training().map_or(Trained::Nothing, |training| match training.tuning.lora() {
        Some(lora) => Trained::Lora { rank: lora.rank as usize },
        None => Trained::Full { tower: training.tuning.trains_vision() },
    });
    let one_reply =
        Workload { trained, ranks, starting_rank, sizes, with_reference: false, replies: 1, sampling_tokens: 0 };
    match work {
        Work::Sft(_) => one_reply,
        Work::Grpo(grpo) => {
            let replies = grpo.group_size as usize;
            Workload { with_reference: grpo.beta > 0.0, replies, sampling_tokens: replies * sizes.reply, ..one_reply }
        }
        Work::Eval(_) => {
            let prompts = MOST_TOKENS.min(MOST_SEQUENCES * sizes.prompt);
            Workload { sampling_tokens: prompts + MOST_SEQUENCES * sizes.reply, ..one_reply }
        }
    }
}

impl MemoryPlan {
    pub fn new(
        work: &Work,
        models: &Models,
        sizes: Sizes,
        ranks: usize,
        hardware: Hardware,
        capacity: Capacity,
    ) -> Self {
        let workload = workload(work, models.starting_rank, sizes, ranks);
        let judging = Sizes { prompt: JUDGE_PROMPT_TOKENS + sizes.reply, ..Sizes::default() };
        let judging = Workload { trained: Trained::Nothing, starting_rank: 0, sizes: judging, ..workload };
        let judge =
            models.judge.map_or(0, |judge| judge.footprint(&judging, hardware, Pace::fastest(hardware.on_gpu)).total());
        let overhead = if hardware.on_gpu { OVERHEAD_ON_GPU } else { OVERHEAD_ON_CPU };
        let at = |pace: Pace| {
            let parts = models.trained.footprint(&workload, hardware, pace);
            let (total, micro_batch) =
                (overhead + parts.total() + judge, pace.replies_at_once(sizes.reply).min(workload.replies));
            let (fits, trained) = (total <= capacity.bytes(), workload.trained);
            Self { total, fits, capacity, ranks, parts, judge, largest_row: sizes, micro_batch, pace, trained }
        };
        let leanest = at(Pace { tokens_at_once: 1, recompute: true });
        let most = leanest.total.max((COMFORTABLE_SHARE * capacity.bytes() as f64) as usize);
        Pace::all(hardware.on_gpu).map(at).find(|plan| plan.total <= most).unwrap_or(leanest)
    }

    /// Names what to lower, beginning with what helps most.
    pub fn check(&self) -> Result<()> {
        if self.fits {
            return Ok(());
        }
        let full = matches!(self.trained, Trained::Full { .. });
        let mut remedies = [
            (
                self.parts.activations,
                "lower video.maxFrames, video.maxPixelsPerFrame, sampling.maxNewTokens or groupSize",
            ),
            (
                self.parts.optimiser,
                if full {
                    "use tuning.lora, or more resources.gpus or resources.nodes"
                } else {
                    "lower tuning.lora.rank"
                },
            ),
            (self.parts.weights, "use a smaller model"),
            (self.judge, "put the judge on an endpoint"),
        ];
        remedies.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let remedies = remedies.iter().filter(|&&(bytes, _)| bytes > 0).map(|&(_, remedy)| remedy);
        let more = matches!(self.capacity, Capacity::Pod(_)).then_some("raise resources.memory");
        let remedies: Vec<_> = more.into_iter().chain(remedies).collect();
        Err(Reason::InsufficientMemory.because(format!("{self}; {}", remedies.join("; or "))))
    }
}

impl fmt::Display for MemoryPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let gib = |bytes: usize| format!("{:.2}", bytes as f64 / f64::from(1 << 30));
        let (Footprint { weights, optimiser, activations }, Sizes { prompt, reply, .. }) =
            (self.parts, self.largest_row);
        let parts =
            [("weights", weights), ("optimiser", optimiser), ("activations", activations), ("judge", self.judge)];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(_, bytes)| *bytes > 0)
            .map(|(name, bytes)| format!("{name} {}", gib(*bytes)))
            .collect();
        let whose = match self.capacity {
            Capacity::Gpu(_) => "each GPU's",
            Capacity::Pod(_) => "each pod's",
            Capacity::Machine(_) => "the machine's",
        };
        let (total, capacity, parts) = (gib(self.total), gib(self.capacity.bytes()), parts.join(", "));
        write!(
            formatter,
            "a row of up to {prompt} + {reply} tokens needs {total} GiB of {whose} {capacity} ({parts})"
        )?;
        if self.trained != Trained::Nothing {
            let recomputing = if self.pace.recompute { ", recomputing activations" } else { "" };
            write!(formatter, ", in micro-batches of {}{recomputing}", self.micro_batch)?;
        }
        Ok(())
    }
}
