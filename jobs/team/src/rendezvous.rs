//! Ranks find the leader, and each side proves that it knows the job's key without sending it.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use reelproof_spec::{Reason, Result};

use crate::Team;
use crate::link::Link;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(20);
const BETWEEN_LOG_LINES: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Meeting {
    pub ranks: usize,
    pub key: [u8; 32],
    /// The longest that a rank waits for another, once all have met.
    pub patience: Duration,
}

pub enum Seat<'a> {
    Leader(TcpListener),
    Follower { rank: usize, leader: &'a str },
}

fn read<const LENGTH: usize>(stream: &mut TcpStream) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn check_stop(stop: &AtomicBool) -> Result<()> {
    if stop.load(Ordering::Relaxed) {
        Err(Reason::Interrupted.because("stopped while waiting for the other ranks"))
    } else {
        Ok(())
    }
}

impl Meeting {
    /// Waits for as long as it takes, since pods may be scheduled at different times.
    pub fn attend(self, seat: Seat, stop: &AtomicBool) -> Result<Team> {
        match seat {
            Seat::Leader(listener) => self.lead(listener, stop),
            Seat::Follower { rank, leader } => self.follow(rank, leader, stop),
        }
    }

    fn proof(&self, role: &str, rank: u64, challenges: [[u8; 32]; 2]) -> blake3::Hash {
        let seat = format!("{role} {rank} {}", self.ranks);
        blake3::keyed_hash(&self.key, &[challenges.as_flattened(), seat.as_bytes()].concat())
    }

    fn verify(&self, stream: &mut TcpStream, role: &str, rank: u64, challenges: [[u8; 32]; 2]) -> io::Result<()> {
        // Hashes are compared in constant time.
        let genuine = self.proof(role, rank, challenges) == read::<32>(stream)?;
        if genuine { Ok(()) } else { Err(io::Error::other("it doesn't have this job's key")) }
    }

    fn admit(&self, mut stream: TcpStream) -> io::Result<(usize, Link)> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(HANDSHAKE_TIME))?;
        let rank = u64::from_le_bytes(read(&mut stream)?);
        let challenges = [read(&mut stream)?, rand::random()];
        stream.write_all(&[challenges[1], self.proof("leader", rank, challenges).into()].concat())?;
        self.verify(&mut stream, "follower", rank, challenges)?;
        if !(1..self.ranks as u64).contains(&rank) {
            return Err(io::Error::other(format!("the job has no follower {rank}")));
        }
        Ok((rank as usize, Link::new(stream, rank as usize, self.patience)?))
    }

    fn lead(self, listener: TcpListener, stop: &AtomicBool) -> Result<Team> {
        listener.set_nonblocking(true)?;
        let ((admitted, arrivals), mut links, mut last_word) =
            (channel(), BTreeMap::<usize, Link>::new(), Instant::now());
        while links.len() + 1 < self.ranks {
            check_stop(stop)?;
            while let Ok((stream, address)) = listener.accept() {
                // On a thread, so that a caller who says nothing holds up no one.
                let admitted = admitted.clone();
                std::thread::spawn(move || match self.admit(stream) {
                    Ok(arrival) => drop(admitted.send(arrival)),
                    Err(error) => tracing::warn!("turned {address} away from the rendezvous: {error}"),
                });
            }
            links.extend(arrivals.recv_timeout(PAUSE));
            if last_word.elapsed() > Team::BETWEEN_BUSY_SIGNALS {
                links.values().for_each(Link::send_busy);
                last_word = Instant::now();
            }
        }
        links.values().for_each(|link| link.send(&[]));
        Ok(Team::new(0, self.ranks, links.into_values().collect(), self.patience))
    }

    fn call(&self, rank: u64, leader: &str) -> io::Result<Link> {
        let mut connections =
            leader.to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, HANDSHAKE_TIME));
        let mut stream = connections.find_map(io::Result::ok).ok_or_else(|| io::Error::other("it doesn't answer"))?;
        stream.set_read_timeout(Some(HANDSHAKE_TIME))?;
        let own: [u8; 32] = rand::random();
        stream.write_all(&[&rank.to_le_bytes()[..], &own].concat())?;
        let challenges = [own, read(&mut stream)?];
        self.verify(&mut stream, "leader", rank, challenges)?;
        stream.write_all(self.proof("follower", rank, challenges).as_bytes())?;
        Link::new(stream, 0, self.patience)
    }

    fn follow(self, rank: usize, leader: &str, stop: &AtomicBool) -> Result<Team> {
        let mut last_line = Instant::now();
        let link = loop {
            check_stop(stop)?;
            match self.call(rank as u64, leader) {
                Ok(link) => break link,
                Err(error) if last_line.elapsed() > BETWEEN_LOG_LINES => {
                    tracing::warn!("still waiting for rank 0 at {leader}: {error}");
                    last_line = Instant::now();
                }
                Err(_) => std::thread::sleep(10 * PAUSE),
            }
        };
        while link.receive()?.is_none() {
            check_stop(stop)?;
        }
        Ok(Team::new(rank, self.ranks, vec![link], self.patience))
    }
}
