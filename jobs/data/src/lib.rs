//! One row type, and readers into it.

mod answer;
mod fields;
mod file;
pub mod published;
mod record;
mod row;
mod values;

pub use answer::{checked_answer, unlabelled};
pub use fields::{Checked, Record};
pub use file::{Found, for_each_record};
pub use record::{checked_path, read_record, read_rows};
pub use row::{Notes, Position, Problem, Rejected, Row, Segment, Span, is_image, labelled, option_letter, yes_or_no};
pub use values::{parse_number, parse_order, parse_time, parse_yes_or_no, spans_in};
