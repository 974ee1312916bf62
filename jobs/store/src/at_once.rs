use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use reelproof_spec::Result;

/// For reading, looking up or deleting them.
pub const SMALL_FILES_AT_ONCE: usize = 16;

/// Does work that mostly waits for each item, on up to `threads` threads. After a failure no new item is begun.
pub fn at_once<I: Sync, T: Send>(threads: usize, items: &[I], work: impl Fn(&I) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take_one = || {
        let index = (!failed.load(Relaxed)).then(|| next.fetch_add(1, Relaxed))?;
        Some((index, work(items.get(index)?).inspect_err(|_| failed.store(true, Relaxed))))
    };
    let take_all = || Vec::from_iter(std::iter::from_fn(take_one));
    let mut results = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(take_all)).collect();
        let mut results = take_all();
        for thread in others {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
