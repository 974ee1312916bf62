//! Attention over keys and values in cache-sized blocks, a few queries' scores at a time.

use std::cell::RefCell;
use std::ops::Range;

use rayon::prelude::*;

use super::gemm::{Product, View};
use super::{build, build_pieces, even_ranges, in_turn, row, transpose_into, vector, vectorised};
use crate::Heads;

const BLOCK: usize = 64;
const QUERIES_PER_TILE: usize = 48;
const ROWS_PER_SUM: usize = 32;

thread_local! {
    static SCORES: RefCell<Vec<f32>> = RefCell::default();
}

/// Keys and values by head, in blocks of `BLOCK` tokens.
pub struct Blocks {
    heads: Heads,
    tokens: usize,
    by_head: Vec<Head>,
}

/// Keys are stored transposed within each block; values a row a token.
#[derive(Clone, Default)]
struct Head {
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Blocks {
    pub fn new(heads: Heads) -> Self {
        Self { heads, tokens: 0, by_head: vec![Head::default(); heads.key_value] }
    }

    pub fn append(&mut self, qkv: &[f32]) {
        let (heads, first, added) = (self.heads, self.tokens, qkv.len() / self.heads.width());
        let size = heads.size;
        self.tokens += added;
        let heads_per_task = if added < 8 { heads.key_value } else { 1 };
        self.by_head.par_iter_mut().enumerate().with_min_len(heads_per_task).for_each(|(index, head)| {
            head.keys.resize((first + added).next_multiple_of(BLOCK) * size, 0.0);
            head.values.reserve(added * size);
            let mut token = first;
            while token < first + added {
                let (count, keys) =
                    ((BLOCK - token % BLOCK).min(first + added - token), &qkv[(token - first) * heads.width()..]);
                let keys = View::new(&keys[(heads.query + index) * size..], heads.width());
                transpose_into(
                    &mut head.keys[token / BLOCK * BLOCK * size + token % BLOCK..],
                    BLOCK,
                    keys,
                    [count, size],
                );
                token += count;
            }
            for qkv in qkv.chunks_exact(heads.width()) {
                head.values.extend_from_slice(row(qkv, heads.query + heads.key_value + index, size));
            }
        });
    }
}

pub struct Span<'a> {
    pub rows: Range<usize>,
    pub shared: Option<&'a Blocks>,
    pub own: &'a Blocks,
}

/// One block of one head, and its tokens' places among all that a span sees.
struct Block<'a> {
    start: usize,
    tokens: usize,
    keys: &'a [f32],
    values: &'a [f32],
}

impl Span<'_> {
    fn shared_tokens(&self) -> usize {
        self.shared.map_or(0, |shared| shared.tokens)
    }

    /// How many tokens the query in this row of `qkv` sees.
    fn visible(&self, row: usize, causal: bool) -> usize {
        self.shared_tokens() + self.own.tokens - if causal { self.rows.end - 1 - row } else { 0 }
    }

    fn blocks(&self, head: usize) -> Vec<Block<'_>> {
        let (size, mut blocks, mut start) = (self.own.heads.size, Vec::new(), 0);
        for head in self.shared.into_iter().chain([self.own]).map(|stored| &stored.by_head[head]) {
            for (keys, values) in head.keys.chunks(BLOCK * size).zip(head.values.chunks(BLOCK * size)) {
                blocks.push(Block { start, tokens: values.len() / size, keys, values });
                start += values.len() / size;
            }
        }
        blocks
    }
}

/// The queries of some rows of a span that use one key head: row by row, each row's heads together.
struct Tile<'a> {
    span: &'a Span<'a>,
    heads: Heads,
    head: usize,
    rows: Range<usize>,
}

impl<'a> Tile<'a> {
    fn cover(
        spans: &'a [Span],
        heads: Heads,
        key_heads: Range<usize>,
        most_rows: impl Fn(&Span) -> usize,
    ) -> Vec<Self> {
        let mut tiles = Vec::new();
        for head in key_heads {
            for span in spans {
                let whole = Tile { span, heads, head, rows: span.rows.clone() };
                tiles.extend(whole.split(most_rows(span)));
            }
        }
        tiles
    }

    fn split(&self, most_rows: usize) -> impl Iterator<Item = Self> {
        let first = self.rows.start;
        even_ranges(self.rows.len(), most_rows)
            .map(move |rows| Tile { rows: first + rows.start..first + rows.end, ..*self })
    }

    fn columns(&self) -> Range<usize> {
        let width = self.heads.group() * self.heads.size;
        self.head * width..(self.head + 1) * width
    }

    fn gather(&self, matrix: &[f32], width: usize) -> Vec<f32> {
        self.rows.clone().map(|index| &row(matrix, index, width)[self.columns()]).collect::<Vec<_>>().concat()
    }

    fn scaled_queries(&self, qkv: &[f32]) -> Vec<f32> {
        let mut queries = self.gather(qkv, self.heads.width());
        vector::scale(&mut queries, (self.heads.size as f32).sqrt().recip());
        queries
    }

    fn grid<'b>(&self, blocks: &'b [Block], causal: bool) -> Grid<'b> {
        let visible = self.span.visible(self.rows.end - 1, causal);
        let blocks = &blocks[..blocks.partition_point(|block| block.start < visible)];
        // The padding takes the last block's overhang and keeps rows out of each other's cache sets.
        let stride = (visible + BLOCK).next_multiple_of(32) + 16;
        Grid { blocks, queries: self.rows.len() * self.heads.group(), size: self.heads.size, visible, stride }
    }

    /// Leaves unnormalised attention weights in `scores`, and returns each query's normalising factor.
    fn weights(&self, grid: &Grid, queries: &[f32], causal: bool, scores: &mut Vec<f32>) -> Vec<f32> {
        grid.against(queries, |index| grid.blocks[index].keys, scores);
        let mut factors = Vec::with_capacity(grid.queries);
        vectorised(
            #[inline(always)]
            || {
                for (query, scores) in scores.chunks_exact_mut(grid.stride).take(grid.queries).enumerate() {
                    let visible = self.span.visible(self.rows.start + query / self.heads.group(), causal);
                    // Hidden scores pad the row to whole vectors.
                    let padded = visible.next_multiple_of(32);
                    scores[visible..padded.max(grid.visible)].fill(f32::NEG_INFINITY);
                    factors.push(1.0 / vector::exponentiate(&mut scores[..padded], 1.0).1);
                    scores[visible..grid.visible].fill(0.0);
                }
            },
        );
        factors
    }
}

/// The shape of a tile's scores: a row a query, a column a visible token.
struct Grid<'a> {
    blocks: &'a [Block<'a>],
    queries: usize,
    size: usize,
    visible: usize,
    stride: usize,
}

impl Grid<'_> {
    fn tokens(&self, block: &Block) -> usize {
        block.tokens.min(self.visible - block.start)
    }

    /// Dot products of each query's vector with each token's, which `transposed` gives by block.
    fn against<'b>(&self, vectors: &[f32], transposed: impl Fn(usize) -> &'b [f32], scores: &mut Vec<f32>) {
        scores.resize(scores.len().max(self.queries * self.stride), 0.0);
        for (index, block) in self.blocks.iter().enumerate() {
            let (left, right) = (View::new(vectors, self.size), View::new(transposed(index), BLOCK));
            Product {
                left,
                right,
                rows: self.queries,
                depth: self.size,
                columns: self.tokens(block).next_multiple_of(16),
            }
            .write(&mut scores[block.start..], self.stride);
        }
    }

    /// For each query, the tokens' vectors weighted by its scores.
    fn mix<'b>(&self, scores: &[f32], vectors: impl Fn(usize) -> &'b [f32]) -> Vec<f32> {
        let mut out = vec![0.0; self.queries * self.size];
        for (index, block) in self.blocks.iter().enumerate() {
            let (left, right) = (View::new(&scores[block.start..], self.stride), View::new(vectors(index), self.size));
            Product { left, right, rows: self.queries, depth: self.tokens(block), columns: self.size }
                .add(&mut out, self.size);
        }
        out
    }

    /// Adds to each token's row of `out` the queries' vectors, weighted by its scores.
    fn mix_back(&self, scores: &[f32], vectors: &[f32], out: &mut [f32]) {
        for block in self.blocks {
            let left = View::new(&scores[block.start..], self.stride).transposed();
            let right = View::new(vectors, self.size);
            Product { left, right, rows: self.tokens(block), depth: self.queries, columns: self.size }
                .add(&mut out[block.start * self.size..], self.size);
        }
    }
}

fn rows_per_tile(heads: Heads) -> usize {
    QUERIES_PER_TILE.div_ceil(heads.group())
}

/// A matrix from the rows of consecutive ranges, in parallel.
fn build_rows<T: Sync>(
    items: &[T],
    rows: impl Fn(&T) -> usize,
    width: usize,
    fill: impl Fn(&T, &mut [f32]) + Sync,
) -> Vec<f32> {
    build_pieces(&Vec::from_iter(items.iter().map(|item| rows(item) * width)), |index, out| fill(&items[index], out))
}

pub fn forward(qkv: &[f32], heads: Heads, spans: &[Span], causal: bool) -> Vec<f32> {
    let bands = Tile::cover(spans, heads, 0..1, |_| rows_per_tile(heads));
    build_rows(
        &bands,
        |band| band.rows.len(),
        heads.query_width(),
        |band, out| {
            let attend = |head: usize| {
                let tile = Tile { head, rows: band.rows.clone(), ..*band };
                let blocks = tile.span.blocks(head);
                let grid = tile.grid(&blocks, causal);
                SCORES.with_borrow_mut(|scores| {
                    let factors = tile.weights(&grid, &tile.scaled_queries(qkv), causal, scores);
                    let mut mixed = grid.mix(scores, |index| blocks[index].values);
                    mixed
                        .chunks_exact_mut(heads.size)
                        .zip(factors)
                        .for_each(|(mixed, factor)| vector::scale(mixed, factor));
                    (tile.columns(), mixed)
                })
            };
            for (columns, mixed) in (0..heads.key_value).into_par_iter().map(attend).collect::<Vec<_>>() {
                for (out, mixed) in out.chunks_exact_mut(heads.query_width()).zip(mixed.chunks_exact(columns.len())) {
                    out[columns.clone()].copy_from_slice(mixed);
                }
            }
        },
    )
}

/// The gradients of `qkv` and of the shared keys and values.
pub fn backward(qkv: &[f32], heads: Heads, spans: &[Span], causal: bool, d_out: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let (size, shared_tokens) = (heads.size, spans.first().map_or(0, Span::shared_tokens));
    assert!(spans.iter().all(|span| span.shared_tokens() == shared_tokens && span.own.tokens == span.rows.len()));
    let mut pieces = Tile::cover(spans, heads, 0..heads.key_value, |span| span.rows.len().div_ceil(8).max(96));
    // The longest first, so that the threads end together.
    pieces.sort_by_key(|piece| std::cmp::Reverse(piece.span.visible(piece.rows.end - 1, causal)));
    let results = in_turn(&pieces, |piece| backward_piece(piece, qkv, causal, d_out));

    // Adds a piece's gradients to rows of keys and values, from a token on.
    let add = |(piece, [_, d_keys, d_values]): (&Tile, &[Vec<f32>; 3]), token: usize, out: &mut [f32], width: usize| {
        for (head, gradients) in [(piece.head, d_keys), (heads.key_value + piece.head, d_values)] {
            for (gradient, out) in gradients.chunks_exact(size).skip(token).zip(out.chunks_exact_mut(width)) {
                vector::add(&mut out[width - heads.key_value_width() + head * size..], gradient);
            }
        }
    };
    let bands = Tile::cover(spans, heads, 0..1, |_| ROWS_PER_SUM);
    let d_qkv = build_rows(
        &bands,
        |band| band.rows.len(),
        heads.width(),
        |band, out| {
            for found @ (piece, [d_queries, ..]) in
                pieces.iter().zip(&results).filter(|(piece, _)| piece.span.rows == band.span.rows)
            {
                add(found, shared_tokens + band.rows.start - band.span.rows.start, out, heads.width());
                for index in band.rows.clone().filter(|index| piece.rows.contains(index)) {
                    let own = row(d_queries, index - piece.rows.start, piece.columns().len());
                    out[(index - band.rows.start) * heads.width()..][piece.columns()].copy_from_slice(own);
                }
            }
        },
    );
    let width = heads.key_value_width();
    let d_shared = build(shared_tokens * width, ROWS_PER_SUM * width, |index, out| {
        pieces.iter().zip(&results).for_each(|found| add(found, index * ROWS_PER_SUM, out, width));
    });
    (d_qkv, d_shared)
}

/// The gradients of a piece's queries, and its share of those of the keys and values that it sees.
fn backward_piece(piece: &Tile, qkv: &[f32], causal: bool, d_out: &[f32]) -> [Vec<f32>; 3] {
    let (heads, size, blocks) = (piece.heads, piece.heads.size, piece.span.blocks(piece.head));
    let whole = piece.grid(&blocks, causal);
    let [mut keys, mut values_transposed] = [(); 2].map(|()| vec![0.0; whole.blocks.len() * BLOCK * size]);
    for (index, block) in whole.blocks.iter().enumerate() {
        transpose_into(&mut keys[index * BLOCK * size..], size, View::new(block.keys, BLOCK), [size, BLOCK]);
        transpose_into(
            &mut values_transposed[index * BLOCK * size..],
            BLOCK,
            View::new(block.values, size),
            [block.tokens, size],
        );
    }

    let mut d_queries = Vec::with_capacity(whole.queries * size);
    let [mut weights, mut d_scores] = [(); 2].map(|()| vec![0.0; rows_per_tile(heads) * heads.group() * whole.stride]);
    let (mut d_keys, mut d_values) = (vec![0.0; whole.visible * size], vec![0.0; whole.visible * size]);
    for tile in piece.split(rows_per_tile(heads)) {
        let (grid, queries) = (tile.grid(&blocks, causal), tile.scaled_queries(qkv));
        let d_out = tile.gather(d_out, heads.query_width());
        let factors = tile.weights(&grid, &queries, causal, &mut weights);
        grid.against(&d_out, |index| row(&values_transposed, index, BLOCK * size), &mut d_scores);
        vectorised(
            #[inline(always)]
            || {
                let rows = weights.chunks_exact_mut(grid.stride).zip(d_scores.chunks_exact_mut(grid.stride));
                for ((weights, d_scores), &factor) in rows.zip(&factors) {
                    let (weights, d_scores) = (&mut weights[..grid.visible], &mut d_scores[..grid.visible]);
                    vector::scale(weights, factor);
                    let mean = vector::dot(weights, d_scores);
                    for (d_score, weight) in d_scores.iter_mut().zip(weights) {
                        *d_score = *weight * (*d_score - mean);
                    }
                }
            },
        );
        d_queries.extend(grid.mix(&d_scores, |index| row(&keys, index, BLOCK * size)));
        grid.mix_back(&d_scores, &queries, &mut d_keys);
        grid.mix_back(&weights, &d_out, &mut d_values);
    }
    vector::scale(&mut d_queries, (size as f32).sqrt().recip());
    [d_queries, d_keys, d_values]
}
