//! Ranks as threads, over real sockets.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use candle_core::{Device, Tensor};
use reelproof_spec::{Reason, Result};
use reelproof_team::{Meeting, Seat, Team};

const MEETING: Meeting = Meeting { ranks: 3, key: [7; 32], patience: Duration::from_secs(1) };

/// `before` gets the leader's address, while the leader waits and before any follower calls.
fn run<T: Send>(before: impl FnOnce(&str), work: impl Fn(Team) -> T + Sync) -> Vec<T> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let leader = &listener.local_addr().unwrap().to_string();
    let take = &|seat| work(MEETING.attend(seat, &AtomicBool::new(false)).unwrap());
    std::thread::scope(|scope| {
        let mut threads = vec![scope.spawn(move || take(Seat::Leader(listener)))];
        before(leader);
        threads.extend([1, 2].map(|rank| scope.spawn(move || take(Seat::Follower { rank, leader }))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn reasons<T>(results: Vec<Result<T>>) -> Vec<Option<Reason>> {
    results.into_iter().map(|result| result.err().map(|failure| failure.reason)).collect()
}

#[test]
fn tensors_of_any_length_are_summed_shared_out_and_joined() {
    let results = run(
        |_| {},
        |team| {
            [1, 7].map(|length| {
                let own = (Tensor::arange(1.0_f32, length as f32 + 1.0, &Device::Cpu).unwrap()
                    * 10_f64.powi(team.rank() as i32))
                .unwrap();
                let share = team.reduce_scatter(&own).unwrap();
                [share.clone(), team.all_gather(&share, &[length]).unwrap()]
                    .map(|tensor| tensor.to_vec1::<f32>().unwrap())
            })
        },
    );
    let whole = vec![111.0, 222.0, 333.0, 444.0, 555.0, 666.0, 777.0];
    assert_eq!(results[0], [[vec![111.0], vec![111.0]], [whole[..3].to_vec(), whole.clone()]]);
    assert_eq!(results[2], [[vec![0.0], vec![111.0]], [vec![777.0, 0.0, 0.0], whole]]);
}

#[test]
fn a_stranger_takes_no_seat_and_a_false_leader_gets_no_follower() {
    let strangers = |leader: &str| {
        let _silent = TcpStream::connect(leader).unwrap();
        let mut forger = TcpStream::connect(leader).unwrap();
        forger.write_all(&[&1_u64.to_le_bytes()[..], &[0; 32]].concat()).unwrap();
        let mut challenge_and_proof = [0; 64];
        forger.read_exact(&mut challenge_and_proof).unwrap();
        forger.write_all(&challenge_and_proof[32..]).unwrap();
        assert_eq!(forger.read(&mut [0]).unwrap(), 0, "the leader hangs up on its own proof");

        let stop = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let other =
                scope.spawn(|| Meeting { key: [8; 32], ..MEETING }.attend(Seat::Follower { rank: 1, leader }, &stop));
            std::thread::sleep(Duration::from_millis(500));
            stop.store(true, Ordering::Relaxed);
            assert!(other.join().unwrap().is_err());
        });
    };
    assert_eq!(run(strangers, |team| team.exchange(team.rank()).unwrap()), [[0, 1, 2]; 3]);
}

#[test]
fn a_busy_rank_is_waited_for_but_a_silent_one_is_not() {
    let nap = |team: &Team| std::thread::sleep(Duration::from_secs(if team.rank() == 1 { 4 } else { 0 }));
    let busy = run(
        |_| {},
        |team| team.patiently(|| Ok::<_, reelproof_spec::Failure>(&team).inspect(|team| nap(team)).map(drop)),
    );
    assert_eq!(reasons(busy), [None; 3]);
    let silent = run(
        |_| {},
        |mut team| {
            nap(&team);
            team.exchange(()).inspect_err(|failure| team.abandon(failure))
        },
    );
    assert!(silent[2].as_ref().is_err_and(|failure| failure.message.starts_with("rank 1 made no progress")));
    assert_eq!(reasons(silent), [Some(Reason::Stalled); 3]);
}

#[test]
fn a_failure_reaches_every_rank_and_a_lost_rank_is_an_interruption() {
    for (said, heard) in [(true, Reason::InvalidData), (false, Reason::Interrupted)] {
        let results = run(
            |_| {},
            |mut team| match team.rank() {
                2 => Err(Reason::InvalidData.because("bad row")).inspect_err(|failure| {
                    if said {
                        team.abandon(failure);
                    }
                }),
                _ => team.exchange(()).inspect_err(|failure| team.abandon(failure)),
            },
        );
        assert_eq!(reasons(results)[..2], [Some(heard); 2]);
    }
}
