//! Small f32 matrix products that read their operands in place: attention blocks and LoRA factors.

use pulp::{Simd, WithSimd};

use super::{even_ranges, instructions};

const TILE_ROWS: usize = 6;
/// A tile that is one vector wide needs more rows to keep the multipliers busy.
const NARROW_TILE_ROWS: usize = 12;

/// A matrix inside a slice.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    row_stride: usize,
    column_stride: usize,
}

impl<'a> View<'a> {
    pub fn new(values: &'a [f32], row_stride: usize) -> Self {
        Self { values, row_stride, column_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { values: self.values, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    /// Its values, and how far apart its rows are.
    pub fn contiguous_rows(&self) -> (&'a [f32], usize) {
        assert!(self.column_stride == 1, "the view is transposed");
        (self.values, self.row_stride)
    }

    pub fn holds(&self, rows: usize, columns: usize) -> bool {
        (rows - 1) * self.row_stride + (columns - 1) * self.column_stride < self.values.len()
    }
}

/// `left` (rows × depth) times `right` (depth × columns), whose rows must be contiguous.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub left: View<'a>,
    pub right: View<'a>,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

impl Product<'_> {
    pub fn write(self, out: &mut [f32], stride: usize) {
        self.run(out, stride, false);
    }

    pub fn add(self, out: &mut [f32], stride: usize) {
        self.run(out, stride, true);
    }

    fn run(self, out: &mut [f32], stride: usize, add: bool) {
        assert!(self.rows > 0 && self.depth > 0 && self.columns > 0, "empty product");
        assert!(self.left.holds(self.rows, self.depth), "left operand too short");
        assert!(self.right.holds(self.depth, self.columns) && self.right.column_stride == 1, "bad right operand");
        assert!(View::new(out, stride).holds(self.rows, self.columns), "output too short");
        instructions().dispatch(Checked { product: self, out, stride, add });
    }
}

/// A product whose operands and output are known to hold its shape.
struct Checked<'a> {
    product: Product<'a>,
    out: &'a mut [f32],
    stride: usize,
    add: bool,
}

impl WithSimd for Checked<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut first = 0;
        while self.product.columns == S::F32_LANES && first + NARROW_TILE_ROWS <= self.product.rows {
            // SAFETY: the tile lies within the product's shape.
            unsafe { self.tile::<S, NARROW_TILE_ROWS, 1>(simd, first, 0) };
            first += NARROW_TILE_ROWS;
        }
        for rows in even_ranges(self.product.rows - first, TILE_ROWS) {
            let row = first + rows.start;
            // SAFETY: the rows lie within the product's shape.
            unsafe {
                match rows.len() {
                    6 => self.band::<S, 6>(simd, row),
                    5 => self.band::<S, 5>(simd, row),
                    4 => self.band::<S, 4>(simd, row),
                    3 => self.band::<S, 3>(simd, row),
                    2 => self.band::<S, 2>(simd, row),
                    _ => self.band::<S, 1>(simd, row),
                }
            }
        }
    }
}

impl Checked<'_> {
    /// Computes whole rows, in the widest tiles whose sums fit the registers and then in narrower ones.
    ///
    /// # Safety
    /// The rows must lie within the product's shape.
    #[inline(always)]
    unsafe fn band<S: Simd, const ROWS: usize>(&mut self, simd: S, row: usize) {
        let (lanes, columns, mut column) = (S::F32_LANES, self.product.columns, 0);
        // SAFETY: each condition keeps its tile within the columns.
        unsafe {
            while ROWS * 4 + 4 <= S::REGISTER_COUNT && column + 4 * lanes <= columns {
                self.tile::<S, ROWS, 4>(simd, row, column);
                column += 4 * lanes;
            }
            if ROWS * 3 + 4 <= S::REGISTER_COUNT && column + 3 * lanes <= columns {
                self.tile::<S, ROWS, 3>(simd, row, column);
                column += 3 * lanes;
            }
            while column + 2 * lanes <= columns {
                self.tile::<S, ROWS, 2>(simd, row, column);
                column += 2 * lanes;
            }
            if column + lanes <= columns {
                self.tile::<S, ROWS, 1>(simd, row, column);
                column += lanes;
            }
            for column in column..columns {
                self.tile::<_, ROWS, 1>(pulp::Scalar::new(), row, column);
            }
        }
    }

    /// # Safety
    /// The tile must lie within the product's shape, which `Product::run` has checked against every slice.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // Indexing by constants keeps the sums in registers.
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, row: usize, column: usize) {
        let Product { left, right, depth, .. } = self.product;
        // SAFETY: every offset that is read or written is inside the tile. Pointers advance by wrapping.
        unsafe {
            let out = self.out.as_mut_ptr().add(row * self.stride + column);
            let out = |row: usize, vector: usize| out.add(row * self.stride).cast::<S::f32s>().add(vector);
            let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
            if self.add {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = out(row, vector).read_unaligned();
                    }
                }
            }
            let mut a = left.values.as_ptr().add(row * left.row_stride);
            let mut b = right.values.as_ptr().add(column);
            for _ in 0..depth {
                let vectors = b.cast::<[S::f32s; VECTORS]>().read_unaligned();
                for row in 0..ROWS {
                    let factor = simd.splat_f32s(*a.add(row * left.row_stride));
                    for vector in 0..VECTORS {
                        sums[row][vector] = simd.mul_add_f32s(factor, vectors[vector], sums[row][vector]);
                    }
                }
                a = a.wrapping_add(left.column_stride);
                b = b.wrapping_add(right.row_stride);
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    out(row, vector).write_unaligned(sums[row][vector]);
                }
            }
        }
    }
}
