//! A connection to one other rank.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use reelproof_spec::{Failure, Reason, Result};

const DATA: u8 = 0;
const BUSY: u8 = 1;
const FAILED: u8 = 2;

pub struct Link {
    stream: TcpStream,
    peer: usize,
    patience: Duration,
}

pub fn stalled(who: &str, patience: Duration) -> Failure {
    let seconds = patience.as_secs();
    Reason::Stalled.because(format!(
        "{who} made no progress in {seconds} s; check its node, or raise stallSeconds if a step takes that long"
    ))
}

impl Link {
    pub fn new(stream: TcpStream, peer: usize, patience: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        // A follower outwaits the leader, which knows which rank is late.
        stream.set_read_timeout(Some(if peer == 0 { patience + Duration::from_secs(2) } else { patience }))?;
        stream.set_write_timeout(Some(patience))?;
        Ok(Self { stream, peer, patience })
    }

    /// A failed write is left for the next read to find, since the peer may have said why it went.
    fn write(&self, kind: u8, payload: &[u8]) {
        let header = [&[kind], &(payload.len() as u64).to_le_bytes()[..]].concat();
        let _ = (&self.stream).write_all(&header).and_then(|()| (&self.stream).write_all(payload));
    }

    pub fn send(&self, payload: &[u8]) {
        self.write(DATA, payload);
    }

    /// Renews the peer's patience.
    pub fn send_busy(&self) {
        self.write(BUSY, &[]);
    }

    pub fn send_failure(self, failure: &Failure) {
        // A peer that has stopped reading must not hold this rank up.
        let _ = self.stream.set_write_timeout(Some(Duration::from_secs(1)));
        self.write(FAILED, serde_json::json!(failure).to_string().as_bytes());
    }

    /// The next payload, or None if the peer only says that it is busy.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        let read = || {
            let (mut kind, mut length) = ([0], [0; 8]);
            (&self.stream).read_exact(&mut kind)?;
            (&self.stream).read_exact(&mut length)?;
            let mut payload = vec![0; u64::from_le_bytes(length) as usize];
            (&self.stream).read_exact(&mut payload).map(|()| (kind[0], payload))
        };
        match read() {
            Ok((DATA, payload)) => Ok(Some(payload)),
            Ok((BUSY, _)) => Ok(None),
            Ok((_, payload)) => {
                Err(serde_json::from_slice(&payload).unwrap_or_else(|error| Reason::WorkerCrashed.because(error)))
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                Err(stalled(&format!("rank {}", self.peer), self.patience))
            }
            Err(_) => Err(Reason::Interrupted.because(format!("the connection to rank {} was lost", self.peer))),
        }
    }
}
