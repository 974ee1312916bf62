//! One row type, and readers into it.

mod file;
mod number;
mod record;
mod row;

pub use file::read_rows;
pub use number::parse_number;
pub use row::{Position, Problem, Row, is_image, option_letter};
