use reelproof_spec::{BenchmarkName, Columns, Common, Failure, Problems, Reason, Reference, Source};
use reelproof_store::{Access, Secrets};

use crate::ask::as_in_a_manifest;
use crate::output::{Output, print_with};

/// Published benchmarks are small, and a larger file isn't read as each of them in turn.
const MOST_BYTES_TO_RECOGNISE: u64 = 8 << 20;

/// Prints a data file's rows as training will see them, as JSON Lines. Opens no media.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof rows train.csv | head -3
  reelproof rows mine.parquet --columns '{question: text, options: [o1, o2], answer: label, firstIndex: 0}'
  reelproof rows MVBench --benchmark mvbench")]
pub struct Rows {
    /// A path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME/PATH; or a data job's output.
    file: String,
    /// Reads it as this published benchmark's folder, or one of its files.
    #[arg(long, default_value = "custom", value_parser = as_in_a_manifest::<BenchmarkName>)]
    benchmark: BenchmarkName,
    /// Which columns hold what, as in a data entry.
    #[arg(long, value_name = "YAML", value_parser = reelproof_crds::read_columns)]
    columns: Option<Columns>,
    /// What separates a CSV file's cells. [default: a comma, or a tab in a .tsv file]
    #[arg(long, value_parser = [",", ";", "|", "\t"], hide_possible_values = true)]
    delimiter: Option<String>,
    /// The folder that whole media paths start with. [default: the file's]
    #[arg(long)]
    media_root: Option<String>,
}

/// Names the benchmarks whose readers take a file that training can't read.
fn with_hint(failure: Failure, access: &Access, source: &Source) -> Failure {
    let is_small = || {
        access
            .open(&source.uri)
            .and_then(|place| place.stamp())
            .is_ok_and(|stamp| stamp.size <= MOST_BYTES_TO_RECOGNISE)
    };
    if !(failure.reason == Reason::InvalidData && failure.message.contains(", row 1:") && is_small()) {
        return failure;
    }
    let reads = |&name: &BenchmarkName| {
        reelproof_worker::Rows::find(access, source, name, &mut Problems::none()).is_ok_and(|rows| rows.count() > 0)
    };
    match Vec::from_iter(BenchmarkName::all().into_iter().filter(reads).map(|name| name.to_string())).join(" or ") {
        names if names.is_empty() => failure,
        names => failure.reason.because(format!("{failure}. As a benchmark's file, it reads with --benchmark {names}")),
    }
}

impl Rows {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (Self { file, benchmark, columns, delimiter, media_root }, access) =
            (self, Access::new(&Common::default(), Secrets::Environment));
        let source = Source {
            uri: Reference(file),
            columns,
            delimiter,
            media_root: media_root.map(Reference),
            ..Source::default()
        };
        let rows = reelproof_worker::Rows::find(&access, &source, benchmark, &mut Problems::none());
        let rows = rows.map_err(|failure| with_hint(failure, &access, &source))?;
        let [opening, between, closing] =
            if output == Output::Json { ["[\n", ",\n", "\n]\n"] } else { ["", "\n", "\n"] };
        print_with(|out| {
            let mut line = Vec::from(opening);
            for (index, row) in rows.each().enumerate() {
                line.extend(between.bytes().filter(|_| index > 0));
                row.map_err(std::io::Error::other)?.write_json(&mut line);
                out.write_all(&line)?;
                line.clear();
            }
            out.write_all(&[&line, closing.as_bytes()].concat())
        })
    }
}
