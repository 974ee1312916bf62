//! One row type, and readers into it.

mod answer;
mod columns;
mod dialogue;
mod fields;
mod file;
mod hold_out;
mod json;
mod media;
mod options;
pub mod published;
mod reader;
mod record;
mod row;
mod spool;
mod table;
mod values;

pub use answer::checked_answer;
pub use fields::{Checked, Record};
pub use file::{Found, for_each_record};
pub use hold_out::hold_out_rank;
pub use media::{checked_path, is_image, is_inline};
pub use options::{inline_options, lettered, unlabelled};
pub use reader::{Reader, read_rows};
pub use record::read_record;
pub use row::{
    Dialogue, Message, Notes, Position, Problem, Rejected, Row, Segment, Span, labelled, option_letter, yes_or_no,
};
pub use spool::{Spool, SpoolWriter};
pub use values::{parse_number, parse_order, parse_time, parse_yes_or_no, spans_in};
