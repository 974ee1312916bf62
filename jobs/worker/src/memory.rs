//! A job's memory plan: the fastest pace at which its largest possible row fits.

use std::fmt;

use reelproof_model::{Architecture, Batch, Footprint, Hardware, Pace, Sizes, Trained, Workload};
use reelproof_spec::{Common, JobSpec, Reason, Result, Role, Work};
use serde::Serialize;

use crate::ModelPin;
use crate::consultants::ConsultantPins;
use crate::sizes::{USUAL_TEXT_TOKENS, sampled_tokens, with_media};

/// The program, its tokenizers and its allocator's slack; on a GPU, CUDA's context and NCCL's buffers.
const OVERHEAD_ON_CPU: usize = 200 << 20;
const OVERHEAD_ON_GPU: usize = 2560 << 20;
/// A faster pace is taken only if it leaves a tenth free.
const COMFORTABLE_SHARE: f64 = 0.9;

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

/// All that a job runs.
pub struct Models {
    /// With the rank of the adapter that the job starts with, or 0.
    own: Option<(Architecture, usize)>,
    sizes: Sizes,
    /// Each with whether its weights are already counted.
    consulted: Vec<(Architecture, Workload, bool)>,
}

impl Models {
    pub fn new(
        spec: &JobSpec,
        own: Option<&ModelPin>,
        consultants: &ConsultantPins,
        mut sizes: Sizes,
        architecture: impl Fn(&ModelPin) -> Result<Architecture>,
    ) -> Result<Self> {
        let (all, mut consulted) = (consultants.all(spec), Vec::new());
        // Full tuning without a KL term never loads the weights that it starts with.
        let start = own.filter(|_| !spec.work.tunes_fully() || workload(&spec.work, 0, sizes, 1).with_reference);
        let written = sampled_tokens(&spec.work).unwrap_or(0);
        for (index, (role, pin, video)) in all.iter().enumerate() {
            // In training, a consultant reads one reply's worth of text and writes next to nothing.
            let text = match (own, role) {
                (Some(_), Role::Evaluator) => (USUAL_TEXT_TOKENS, 0),
                (Some(_), _) => (USUAL_TEXT_TOKENS + written, 0),
                (None, _) => (USUAL_TEXT_TOKENS + if role.watches() { 0 } else { 2 * written }, written),
            };
            let architecture = architecture(pin)?;
            let shown = with_media(&architecture, text, video, [role.watches(); 2])?;
            let is_counted = start.is_some_and(|start| pin.runs_on(start, &spec.work))
                || all[..index].iter().any(|(_, other, _)| other.base_id() == pin.base_id());
            consulted.push((
                architecture,
                Workload { preloaded: own.is_some(), ..answering(pin.adapter_rank, shown) },
                is_counted,
            ));
            if own.is_none() && shown.prompt > sizes.prompt {
                sizes = shown;
            }
        }
        Ok(Self {
            own: own.map(|pin| Ok::<_, reelproof_spec::Failure>((architecture(pin)?, pin.adapter_rank))).transpose()?,
            sizes,
            consulted,
        })
    }

    fn of_consultants(&self, hardware: Hardware) -> usize {
        let bytes = |(architecture, workload, is_counted): &(Architecture, Workload, bool)| {
            let parts = architecture.footprint(workload, hardware, Pace::fastest(hardware.on_gpu));
            (if *is_counted { 0 } else { parts.weights }, parts.activations)
        };
        let (weights, activations): (Vec<_>, Vec<_>) = self.consulted.iter().map(bytes).unzip();
        // They take turns.
        weights.iter().sum::<usize>() + activations.iter().max().unwrap_or(&0)
    }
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
    consultants: usize,
    largest_row: Sizes,
    /// Replies in one micro-batch.
    micro_batch: usize,
    pub pace: Pace,
    #[serde(skip)]
    trained: Trained,
}

/// Of a model that answers full batches.
fn answering(starting_rank: usize, sizes: Sizes) -> Workload {
    let sampling_tokens =
        Batch::MOST_TOKENS.min(Batch::MOST_SEQUENCES * sizes.prompt) + Batch::MOST_SEQUENCES * sizes.reply;
    Workload {
        trained: Trained::Nothing,
        ranks: 1,
        starting_rank,
        sizes,
        with_reference: false,
        replies: 1,
        sampling_tokens,
        preloaded: false,
    }
}

fn workload(work: &Work, starting_rank: usize, sizes: Sizes, ranks: usize) -> Workload {
    let Some(training) = work.training() else { return answering(starting_rank, sizes) };
    let trained = match training.tuning.lora() {
        Some(lora) => Trained::Lora { rank: lora.rank as usize },
        None => Trained::Full { tower: training.tuning.trains_vision() },
    };
    let one_reply = Workload { trained, ranks, sampling_tokens: 0, ..answering(starting_rank, sizes) };
    let Work::Grpo(grpo) = work else { return one_reply };
    let (replies, with_reference) = (grpo.group_size as usize, grpo.loss.resolved().beta > 0.0);
    Workload { with_reference, replies, sampling_tokens: replies * sizes.reply, ..one_reply }
}

impl MemoryPlan {
    pub fn new(work: &Work, models: &Models, ranks: usize, hardware: Hardware, capacity: Capacity) -> Self {
        let (sizes, consultants) = (models.sizes, models.of_consultants(hardware));
        let workload = workload(work, models.own.as_ref().map_or(0, |(_, rank)| *rank), sizes, ranks);
        let overhead = if hardware.on_gpu { OVERHEAD_ON_GPU } else { OVERHEAD_ON_CPU };
        let at = |pace: Pace| {
            let parts =
                models.own.as_ref().map(|(own, _)| own.footprint(&workload, hardware, pace)).unwrap_or_default();
            let (total, micro_batch) =
                (overhead + parts.total() + consultants, pace.replies_at_once(sizes.reply).min(workload.replies));
            let (fits, trained) = (total <= capacity.bytes(), workload.trained);
            Self { total, fits, capacity, ranks, parts, consultants, largest_row: sizes, micro_batch, pace, trained }
        };
        let leanest = at(Pace { tokens_at_once: 1, recompute: true });
        let most = leanest.total.max((COMFORTABLE_SHARE * capacity.bytes() as f64) as usize);
        Pace::all(hardware.on_gpu).map(at).find(|plan| plan.total <= most).unwrap_or(leanest)
    }

    /// One rank's weights and moments, which a checkpoint holds. The gradient isn't saved.
    pub fn state_bytes(&self) -> usize {
        self.parts.optimiser / 4 * 3
    }

    /// Whether the host has room for a copy of the state of its `own_ranks`.
    pub fn has_room_to_save(&self, host: Capacity, own_ranks: usize) -> bool {
        let in_use = if matches!(self.capacity, Capacity::Gpu(_)) { own_ranks * OVERHEAD_ON_GPU } else { self.total };
        (in_use + own_ranks * self.state_bytes()) as f64 <= COMFORTABLE_SHARE * host.bytes() as f64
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
            (self.consultants, "put the judge, evaluator or other consulted models on endpoints"),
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
        let parts = [
            ("weights", weights),
            ("optimiser", optimiser),
            ("activations", activations),
            ("consultants", self.consultants),
        ];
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
