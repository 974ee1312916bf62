//! The ranks that this process runs: a thread for each of its GPUs, or one on the CPU.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::atomic::AtomicBool;

use reelproof_model::{Ops, gpu};
use reelproof_spec::{Common, Failure, Reason, Result};
use reelproof_store::{Place, digest};
use reelproof_team::{Meeting, Seat, Team};

/// Where a job is run.
#[derive(Clone)]
pub enum Site {
    /// Outside a cluster, with what the machine has.
    Machine,
    /// With exactly what `resources` asks for. `leader` is the first pod's HOST:PORT, if there are several.
    Pod { node: usize, leader: Option<String> },
}

pub struct Placement {
    /// In this process.
    pub gpus: usize,
    node: usize,
    nodes: usize,
    leader: Option<String>,
}

fn no_gpu(problem: impl std::fmt::Display) -> Failure {
    let remedy = match gpu::BUILT {
        true => "check the node's driver and device plugin",
        false => "give the operator the CUDA image as REELPROOF_GPU_WORKER_IMAGE",
    };
    Reason::GpuUnavailable.because(format!("cannot use the GPU: {problem}; {remedy}, or set resources.gpus to 0"))
}

impl Placement {
    pub fn new(common: &Common, site: &Site) -> Result<Self> {
        let wanted = common.gpus() as usize;
        let found = if wanted > 0 { gpu::count() } else { Ok(0) };
        let Site::Pod { node, leader } = site.clone() else {
            if let Err(error) = &found {
                tracing::warn!(
                    "computing on the CPU, though resources.gpus is {wanted}: {}",
                    reelproof_feed::first_line(error)
                );
            }
            return Ok(Self { gpus: found.unwrap_or(0).min(wanted), node: 0, nodes: 1, leader: None });
        };
        // Computing on the CPU would hold the GPUs idle for the whole job.
        match found.map_err(|error| no_gpu(reelproof_feed::first_line(&error)))? {
            found if found < wanted => Err(no_gpu(format!("the pod sees {found} of its {wanted}"))),
            _ if common.nodes() > 1 && leader.is_none() => {
                Err(Reason::InvalidSpec.because("the pod wasn't told of the other nodes"))
            }
            _ => Ok(Self { gpus: wanted, node, nodes: common.nodes() as usize, leader }),
        }
    }

    fn own_ranks(&self) -> usize {
        self.gpus.max(1)
    }

    pub fn ops(&self, own_rank: usize, common: &Common) -> Result<Ops> {
        let precision = reelproof_feed::precision(common.precision);
        match self.gpus {
            0 => Ok(Ops::tuned_cpu(precision)),
            _ => Ok(Ops::portable(
                gpu::open(own_rank, precision).map_err(|error| no_gpu(reelproof_feed::first_line(&error)))?,
                precision,
            )),
        }
    }

    /// Pods share their key through storage, so it is in no pod's spec, and only who could alter the job's
    /// checkpoints anyway can join it.
    fn key_file(&self, storage: &Place) -> Option<Place> {
        self.leader.as_ref().map(|leader| storage.join(&format!("rendezvous/{}", digest(leader))))
    }

    fn key(&self, storage: &Place) -> Result<[u8; 32]> {
        let Some(file) = self.key_file(storage) else { return Ok(rand::random()) };
        file.create(&rand::random::<[u8; 32]>())?;
        let damaged = |_| Reason::StorageDamaged.because(format!("{} is not a key; delete it", file.uri()));
        file.read(None)?.try_into().map_err(damaged)
    }

    /// The leader's listener if it is in this process, and its address.
    fn listen(&self) -> std::io::Result<(Option<TcpListener>, String)> {
        let Some(leader) = self.leader.clone() else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            return listener.local_addr().map(|address| (Some(listener), address.to_string()));
        };
        let port = leader.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).unwrap_or_default();
        // A pod's own name may not resolve yet, so it listens on every address.
        let everywhere =
            vec![SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
        let addresses = leader.parse().map_or(everywhere, |address| vec![address]);
        Ok(((self.node == 0).then(|| TcpListener::bind(&addresses[..])).transpose()?, leader))
    }

    /// Runs `first` as this process's first rank and `others` as each of the rest, once the ranks of all nodes have
    /// met. A rank's failure becomes every rank's.
    pub fn run<T: Send>(
        &self,
        common: &Common,
        storage: &Place,
        stop: &AtomicBool,
        first: impl FnOnce(&mut Team) -> Result<T>,
        others: impl Fn(usize, &mut Team) -> Result<T> + Sync,
    ) -> Result<T> {
        let ranks = self.nodes * self.own_ranks();
        if ranks == 1 {
            return first(&mut Team::alone());
        }
        let meeting = Meeting { ranks, key: self.key(storage)?, patience: common.patience() };
        let (listener, leader) = self
            .listen()
            .map_err(|error| Reason::WorkerCrashed.because(format!("cannot listen for the other ranks: {error}")))?;
        let follower =
            |own_rank: usize| Seat::Follower { rank: self.node * self.own_ranks() + own_rank, leader: &leader };
        std::thread::scope(|scope| {
            for own_rank in 1..self.own_ranks() {
                let (seat, others) = (follower(own_rank), &others);
                scope.spawn(move || take_part(meeting.attend(seat, stop)?, |team| others(own_rank, team)));
            }
            take_part(meeting.attend(listener.map_or_else(|| follower(0), Seat::Leader), stop)?, |team| {
                self.key_file(storage).filter(|_| team.is_leader()).map_or(Ok(()), |file| file.delete())?;
                first(team)
            })
        })
    }
}

fn take_part<T>(mut team: Team, work: impl FnOnce(&mut Team) -> Result<T>) -> Result<T> {
    work(&mut team).inspect_err(|failure| team.abandon(failure))
}
