//! When a schedule fires.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use reelproof_spec::{Reason, Result, excerpt, spec_type};

spec_type! {
    pub struct Timing {
        /// Five cron fields, such as "30 2 * * *"; or @hourly, @daily, @weekly or @monthly.
        #[schemars(length(max = 256), regex(pattern = r"^\s*(@[a-z]+|\S+(\s+\S+){4})\s*$"))]
        pub schedule: String,
        /// An IANA name, such as Europe/Berlin.
        #[serde(default = "default_zone")]
        #[schemars(length(min = 1, max = 64))]
        pub time_zone: String,
        /// Lets the times pass. An evaluation that has begun goes on.
        #[serde(default)]
        pub suspend: bool,
        /// If the last evaluation hasn't ended: Forbid skips this one, Replace deletes that one, and Allow runs both.
        #[serde(default)]
        pub concurrency_policy: Overlap,
        /// How many ended EvalJobs are kept, and listed in status. Their outputs and the trend stay in storage.
        #[serde(default = "default_history_limit")]
        #[schemars(range(min = 1, max = 100))]
        pub history_limit: u32,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub enum Overlap {
    #[default]
    Forbid,
    Replace,
    Allow,
}

fn default_zone() -> String {
    "UTC".into()
}

fn default_history_limit() -> u32 {
    14
}

pub struct Clock(Cron, TimeZone);

impl Timing {
    pub fn clock(&self) -> Result<Clock> {
        let invalid = |field: &str, text: &str, problem: &dyn std::fmt::Display| {
            Reason::InvalidSpec.because(format!("spec.{field}: {} {problem}", excerpt(text)))
        };
        // A time of day comes once on the days when clocks change, even if that hour is repeated or left out.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(self.schedule.trim());
        let cron = cron.map_err(|error| {
            invalid(
                "schedule",
                &self.schedule,
                &format!("is not valid ({error}); write five cron fields, such as \"30 2 * * *\""),
            )
        })?;
        let zone = TimeZone::get(&self.time_zone);
        let clock = Clock(
            cron,
            zone.map_err(|_| {
                invalid("timeZone", &self.time_zone, &"is unknown; use an IANA name, such as Europe/Berlin")
            })?,
        );
        match clock.after(0) {
            Some(_) => Ok(clock),
            None => Err(invalid("schedule", &self.schedule, &"never comes; correct the day or the month")),
        }
    }
}

impl Clock {
    /// The next time, in Unix seconds.
    pub fn after(&self, second: i64) -> Option<i64> {
        let from = jiff::Timestamp::from_second(second).ok()?.to_zoned_datetime(self.1.clone());
        self.0.find_next_occurrence(&from, false).ok().map(|time| time.timestamp().as_second())
    }
}
