//! Claims on a job's checkpoints, which retention respects. Each is an empty file, named STEP.UNTIL.OWNER.

use std::time::{Duration, SystemTime};

use reelproof_spec::Result;

use crate::{Checkpoints, Place};

pub struct Hold {
    pub step: u64,
    /// In Unix seconds.
    until: u64,
    pub owner: String,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Checkpoints {
    fn file_of(&self, Hold { step, until, owner }: &Hold) -> Place {
        self.place.join(&format!("holds/{step}.{until}.{owner}"))
    }

    fn all_holds(&self) -> Result<Vec<Hold>> {
        let parse = |name: String| match name.splitn(3, '.').collect::<Vec<_>>()[..] {
            [step, until, owner] => {
                Some(Hold { step: step.parse().ok()?, until: until.parse().ok()?, owner: owner.into() })
            }
            _ => None,
        };
        Ok(self.place.join("holds").list()?.into_iter().filter_map(parse).collect())
    }

    /// Those that haven't expired.
    pub fn holds(&self) -> Result<Vec<Hold>> {
        Ok(self.all_holds()?.into_iter().filter(|hold| hold.until > now()).collect())
    }

    /// A hold expires so that a job which was deleted doesn't keep a checkpoint for ever.
    pub fn hold(&self, step: u64, owner: &str, time: Duration) -> Result<()> {
        let hold = Hold { step, until: now().saturating_add(time.as_secs()), owner: owner.into() };
        self.file_of(&hold).create(&[]).map(drop)
    }

    /// Gives up the owner's holds on every step but `except`.
    pub fn release(&self, owner: &str, except: Option<u64>) -> Result<()> {
        let is_over = |hold: &&Hold| (hold.owner == owner && Some(hold.step) != except) || hold.until <= now();
        self.all_holds()?.iter().filter(is_over).try_for_each(|hold| self.file_of(hold).delete())
    }
}
