//! Prometheus's text format.

use std::fmt::Write;

pub const EXPOSITION_TYPE: &str = "Content-Type: text/plain; version=0.0.4";

#[derive(Default)]
pub struct Exposition(pub String);

impl Exposition {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn add<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP reelproof_{name} {help}\n# TYPE reelproof_{name} {kind}\n");
        for (values, number) in samples {
            let pairs: Vec<_> = labels.iter().zip(values).map(|(label, value)| format!("{label}={value:?}")).collect();
            let _ = writeln!(self.0, "reelproof_{name}{{{}}} {number}", pairs.join(","));
        }
    }
}
