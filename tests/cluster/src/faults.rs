//! A store that fails, crawls or lies, between a worker on this machine and the real S3 server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::proxy::{Way, holds, is_write, proxy};
use crate::support::{Space, eventually, output_of, rclone, resumed_step, variable, weights_hash};

/// `reelproof run` of six steps, with a checkpoint every two, and an empty disk.
fn run(space: &Space, storage: &str, endpoint: &str) -> (Command, TempDir) {
    let (disk, storage) = (tempfile::tempdir().unwrap(), json!({"uri": space.uri(storage), "endpoint": endpoint}));
    let settings = json!({"storage": storage, "checkpoint": {"everySteps": 2, "keep": 1}});
    std::fs::write(disk.path().join("run.yaml"), space.run("faults", 6, settings).to_string()).unwrap();
    (space.reelproof(disk.path(), "run run.yaml -o json"), disk)
}

/// With its log.
fn weights((mut command, _disk): (Command, TempDir)) -> (String, String) {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{log}");
    (weights_hash(&serde_json::from_slice::<Value>(&output.stdout).unwrap()["status"]["phases"][0]["output"]), log)
}

#[test]
#[ignore = "needs an S3 server; run by `make e2e`"]
fn a_worker_that_dies_at_any_write_ends_with_the_same_weights() {
    let (space, mut rng, direct) = (Space::new("writes"), ChaCha8Rng::seed_from_u64(1), variable("AWS_ENDPOINT_URL"));
    let (expected, mut resumed) = (weights(run(&space, "calm", &direct)).0, 0);
    for doomed in 1.. {
        // The seed decides whether the write itself still arrives.
        let (writes, arrives) = (Arc::new(AtomicU32::new(0)), rng.random_bool(0.5));
        let seen = writes.clone();
        let endpoint = proxy(move |way, piece| {
            match seen.fetch_add(is_write(way, piece).into(), SeqCst) + u32::from(is_write(way, piece)) {
                count if count == doomed => arrives && way == Way::Request,
                count => count < doomed,
            }
        });
        let (storage, (mut command, _disk)) =
            (format!("write-{doomed}"), run(&space, &format!("write-{doomed}"), &endpoint));
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        if eventually(60, || {
            process.try_wait().unwrap().map(|_| true).or((writes.load(SeqCst) >= doomed).then_some(false))
        }) {
            println!("{} writes, after {resumed} of which there was a checkpoint to resume from", doomed - 1);
            assert!(process.wait().unwrap().success() && doomed > 20 && resumed > 5);
            break;
        }
        process.kill().and_then(|()| process.wait()).unwrap();
        let (got, log) = weights(run(&space, &storage, &direct));
        assert_eq!(got, expected, "write {doomed}: {log}");
        resumed += u32::from(resumed_step(&log).is_some());
    }
}

#[test]
#[ignore = "needs an S3 server; run by `make e2e`"]
fn damaged_bytes_are_noticed_and_no_optional_checksum_is_sent() {
    let (space, direct, [down, damaging, sent_checksum]) =
        (Space::new("damage"), variable("AWS_ENDPOINT_URL"), [(); 3].map(|()| Arc::new(AtomicBool::new(false))));
    let expected = weights(run(&space, "calm", &direct)).0;
    let (is_down, damages, has_sent, is_armed) =
        (down.clone(), damaging.clone(), sent_checksum.clone(), AtomicBool::new(true));
    let endpoint = proxy(move |way, piece| {
        has_sent.fetch_or(
            way == Way::Request && (holds(piece, "x-amz-checksum-") || holds(piece, "x-amz-sdk-checksum")),
            SeqCst,
        );
        is_down.fetch_or(
            is_write(way, piece) && holds(piece, "/outputs/") && holds(piece, "README") && is_armed.swap(false, SeqCst),
            SeqCst,
        );
        if way == Way::Reply && holds(piece, "lora_A") && damages.swap(false, SeqCst) {
            piece[piece.len() - 1] ^= 1;
        }
        !is_down.load(SeqCst)
    });
    let (mut command, _disk) = run(&space, "storage", &endpoint);
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(60, || down.load(SeqCst).then_some(()));
    process.kill().and_then(|()| process.wait()).unwrap();
    damaging.store(true, SeqCst);
    down.store(false, SeqCst);
    let (got, log) = weights(run(&space, "storage", &endpoint));
    assert!(
        got == expected && resumed_step(&log).is_some() && !damaging.load(SeqCst) && !sent_checksum.load(SeqCst),
        "{log}"
    );
}

/// From the worker's page for Prometheus.
fn step_at(port: u16) -> Option<u64> {
    let (mut connection, mut page) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| connection.read_to_string(&mut page)).ok()?;
    page.split("\nreelproof_worker_step{} ").nth(1)?.lines().next()?.parse().ok()
}

#[test]
#[ignore = "needs an S3 server; run by `make e2e`"]
fn an_eviction_costs_no_step_if_a_save_fits_and_at_most_an_interval_if_the_store_is_slow() {
    const INTERVAL: u64 = 300;
    let (space, disk) = (Space::new("slow"), tempfile::tempdir().unwrap());
    for (storage, delay, grace) in [("fast", 0, 30), ("slow", 2500, 4)] {
        let endpoint = proxy(move |way, piece| {
            std::thread::sleep(Duration::from_millis(
                if is_write(way, piece) && holds(piece, "-weights.safetensors?x-id=PutObject") { delay } else { 0 },
            ));
            true
        });
        let storage = json!({"uri": space.uri(storage), "endpoint": endpoint});
        let common = json!({"model": space.uri("inputs/tiny-smolvlm"), "storage": storage, "video": {"maxFrames": 4}, "pod": {"terminationGracePeriodSeconds": grace}});
        let mut order = json!({"spec": {"common": common, "checkpoint": {"everySteps": INTERVAL}, "work": {"sft": space.sft(1_000_000)}}});
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let worker = |order: &Value| {
            let mut command = space.reelproof(disk.path(), &format!("worker --summary summary --port {port}"));
            command.env("REELPROOF_ORDER", order.to_string()).stderr(Stdio::piped());
            command
        };
        let summary = || serde_json::from_slice::<Value>(&std::fs::read(disk.path().join("summary")).unwrap()).unwrap();
        output_of(&mut worker(&order), "").unwrap();
        order["pins"] = summary()["outcome"]["prepared"]["pins"].take();

        let mut pod = worker(&order).spawn().unwrap();
        eventually(60, || step_at(port).filter(|&step| step > 2 * INTERVAL));
        output_of(Command::new("sh").args(["-c", &format!("kill -TERM {}", pod.id())]), "").unwrap();
        let signalled = Instant::now();
        assert_eq!(pod.wait().unwrap().code(), Some(75));
        let (took, reached) = (signalled.elapsed(), summary()["report"]["progress"]["step"].as_u64().unwrap());

        let mut pod = worker(&order).spawn().unwrap();
        eventually(60, || step_at(port));
        pod.kill().unwrap();
        let resumed = resumed_step(&String::from_utf8(pod.wait_with_output().unwrap().stderr).unwrap()).unwrap();
        println!("with a delay of {delay} ms: stopped in {took:.1?} at step {reached}, resumed after {resumed}");
        assert!(took.as_secs() < grace && reached - resumed <= if delay == 0 { 0 } else { INTERVAL });
    }
}

#[test]
#[ignore = "needs an S3 server; run by `make e2e`"]
fn clean_up_gives_back_what_is_claimed_while_it_runs() {
    let (space, direct) = (Space::new("race"), variable("AWS_ENDPOINT_URL"));
    let (expected, claims, aside) =
        (weights(run(&space, "storage", &direct)).0, space.uri("storage/claims"), space.uri("aside"));
    let clean_up = |endpoint: &str| {
        let mut command =
            space.reelproof(&std::env::temp_dir(), &format!("gc {} --min-age 0 --delete", space.uri("storage")));
        output_of(command.env("AWS_ENDPOINT_URL", endpoint), "").unwrap()
    };
    rclone(&["move", &claims, &aside]);
    let (late, there) = (std::sync::Once::new(), claims.clone());
    clean_up(&proxy(move |way, piece| {
        if is_write(way, piece) {
            late.call_once(|| drop(rclone(&["move", &aside, &there])));
        }
        true
    }));
    let (got, log) = weights(run(&space, "storage", &direct));
    assert!(got == expected && !log.contains("saved step"), "{log}");

    rclone(&["purge", &claims]);
    clean_up(&direct);
    assert_eq!(rclone(&["lsf", "-R", "--files-only", "--exclude", "runs/**", &space.uri("storage")]), "");
}
