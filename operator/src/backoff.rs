//! How long a resource waits before it tries again what the API server has refused.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(60);

/// For each resource in trouble, by its UID: when that began, and when it was last met.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, (Instant, Instant)>>);

impl Backoff {
    /// As long as the trouble has lasted, so waits double however often the resource is woken in between.
    pub fn wait(&self, uid: String, now: Instant) -> Duration {
        let wait = |since: Instant, now: Instant| (now - since).clamp(SHORTEST, LONGEST);
        let mut troubles = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        troubles.retain(|_, &mut (since, last)| now - last <= 2 * wait(since, last));
        let (since, last) = troubles.entry(uid).or_insert((now, now));
        *last = now;
        wait(*since, now)
    }
}

#[cfg(test)]
mod tests {
    use super::{Backoff, Duration, Instant};

    #[test]
    fn waits_double_up_to_a_minute_and_start_afresh_after_a_success() {
        let (backoff, mut now) = (Backoff::default(), Instant::now());
        let waits = [(); 8].map(|()| {
            let wait = backoff.wait("a".into(), now);
            now += wait;
            wait.as_secs()
        });
        assert_eq!(waits, [2, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(backoff.wait("b".into(), now).as_secs(), 2);
        assert_eq!(backoff.wait("a".into(), now + Duration::from_secs(61)).as_secs(), 2);
        assert_eq!(backoff.0.lock().unwrap().len(), 1);
    }
}
