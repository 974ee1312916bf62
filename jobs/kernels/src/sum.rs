//! Sums on the compute pool. candle's own would wake a second pool, which then spins on the same cores.

use candle_core::{DType, Result, Tensor};

use crate::cpu::{map_rows, row, values, vector};

/// Adds `part` to the last columns of `whole`, which may be all of them.
pub fn add(whole: &Tensor, part: &Tensor) -> Result<Tensor> {
    let is_plain = |x: &Tensor| x.device().is_cpu() && x.is_contiguous() && x.dtype() == DType::F32;
    let (&[rows, width], &[part_rows, part_width]) = (whole.dims(), part.dims()) else { return whole + part };
    if !(is_plain(whole) && is_plain(part) && rows == part_rows && part_width <= width) {
        return whole + part.pad_with_zeros(1, width.saturating_sub(part_width), 0)?;
    }
    let (whole, part) = (&*values(whole)?, &*values(part)?);
    map_rows(
        rows,
        width,
        #[inline(always)]
        |index, out| {
            out.copy_from_slice(row(whole, index, width));
            vector::add(&mut out[width - part_width..], row(part, index, part_width));
        },
    )
}
