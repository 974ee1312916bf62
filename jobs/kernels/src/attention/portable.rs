//! Attention from batched matrix products, a bounded number of scores at a time.

use std::ops::Range;

use candle_core::{D, DType, Result, Tensor, bail};

use super::{AttentionGradients, Heads, Span};

/// A cache that grows gets room for this many more tokens.
const GROWTH: usize = 256;

/// Key heads and then value heads × tokens, with room to spare × a head's values.
#[derive(Default)]
pub struct Buffer {
    room: Option<Tensor>,
    tokens: usize,
}

impl Buffer {
    pub fn append(&mut self, qkv: &Tensor, heads: Heads) -> Result<()> {
        let rows = qkv.dim(0)?;
        let new = qkv.narrow(1, heads.query_width(), heads.key_value_width())?.reshape((rows, (), heads.size))?;
        let new = new.transpose(0, 1)?.force_contiguous()?;
        match &mut self.room {
            None => self.room = Some(new),
            Some(room) => {
                if self.tokens + rows > room.dim(1)? {
                    *room = room.pad_with_zeros(1, 0, rows.max(GROWTH))?.contiguous()?;
                }
                room.slice_set(&new, 1, self.tokens)?;
            }
        }
        self.tokens += rows;
        Ok(())
    }

    fn filled(&self) -> Result<Tensor> {
        let Some(room) = &self.room else { bail!("a span has no keys") };
        room.narrow(1, 0, self.tokens)
    }
}

/// Neighbouring spans of one shape, which are computed together.
struct Batch {
    heads: Heads,
    first_row: usize,
    spans: usize,
    /// Of each span.
    rows: usize,
    /// Each is (span, key head) × tokens seen × a head's values.
    keys: Tensor,
    values: Tensor,
    rows_at_once: usize,
    causal: bool,
}

fn batches(spans: &[Span], heads: Heads, causal: bool, most_scores: usize) -> impl Iterator<Item = Result<Batch>> {
    let own_tokens = |span: &Span| span.own.buffer().map_or(0, |own| own.tokens);
    let shape = move |span: &Span| (span.rows, own_tokens(span), span.shared.map(std::ptr::from_ref));
    let seen =
        move |span: &Span| own_tokens(span) + span.shared.and_then(|it| it.buffer().ok()).map_or(0, |it| it.tokens);
    let mut end = 0;
    let alike = spans.chunk_by(move |a, b| shape(a) == shape(b)).flat_map(move |alike| {
        let per_token = (heads.query * alike[0].rows).max(heads.key_value_width());
        alike.chunks((most_scores / (per_token * seen(&alike[0])).max(1)).max(1))
    });
    alike.map(move |spans| {
        let (first_row, rows) = (end, spans[0].rows);
        end += spans.len() * rows;
        let own = spans.iter().map(|span| span.own.buffer()?.filled()).collect::<Result<Vec<_>>>()?;
        let mut all = Tensor::stack(&own, 0)?;
        if let Some(shared) = spans[0].shared {
            all = Tensor::cat(&[shared.buffer()?.filled()?.broadcast_left(spans.len())?.contiguous()?, all], 2)?;
        }
        let half = |first| all.narrow(1, first, heads.key_value)?.contiguous()?.flatten_to(1);
        let rows_at_once = (most_scores / (spans.len() * heads.query * all.dim(2)?)).max(1);
        let (keys, values) = (half(0)?, half(heads.key_value)?);
        Ok(Batch { heads, first_row, spans: spans.len(), rows, keys, values, rows_at_once, causal })
    })
}

impl Batch {
    fn chunks(&self) -> impl Iterator<Item = Range<usize>> {
        crate::cpu::even_ranges(self.rows, self.rows_at_once)
    }

    /// The keys and values that a chunk's last row sees.
    fn seen(&self, chunk: &Range<usize>) -> Result<(Tensor, Tensor)> {
        let tokens = self.keys.dim(1)? - if self.causal { self.rows - chunk.end } else { 0 };
        Ok((self.keys.narrow(1, 0, tokens)?, self.values.narrow(1, 0, tokens)?))
    }

    /// A chunk of the query columns of `x`, as (span, key head) × (head of its group, row) × a head's values.
    fn split(&self, x: &Tensor, chunk: &Range<usize>) -> Result<Tensor> {
        let Heads { query, key_value, size } = self.heads;
        let x = x.narrow(0, self.first_row, self.spans * self.rows)?.reshape((self.spans, self.rows, (), size))?;
        let x = x.narrow(1, chunk.start, chunk.len())?.narrow(2, 0, query)?.transpose(1, 2)?.contiguous()?;
        x.reshape((self.spans * key_value, (), size))
    }

    /// Undoes `split` for all chunks, giving span × row × columns.
    fn merge(&self, chunks: &[Tensor]) -> Result<Tensor> {
        let by_row = |x: &Tensor| {
            x.reshape((self.spans, self.heads.query, (), self.heads.size))?.transpose(1, 2)?.flatten_from(2)
        };
        Tensor::cat(&chunks.iter().map(by_row).collect::<Result<Vec<_>>>()?, 1)
    }

    fn scale(&self) -> f64 {
        (self.heads.size as f64).sqrt().recip()
    }

    fn weights(&self, scaled_queries: &Tensor, keys: &Tensor, rows: usize) -> Result<Tensor> {
        let (mut scores, tokens) = (scaled_queries.matmul(&keys.t()?)?, keys.dim(1)?);
        if self.causal && rows > 1 {
            let places = Tensor::arange(0, tokens as u32, keys.device())?;
            let hidden = places.unsqueeze(0)?.broadcast_gt(&places.narrow(0, tokens - rows, rows)?.unsqueeze(1)?)?;
            let mask = (hidden.to_dtype(DType::F32)? * -1e30)?;
            scores = scores.reshape(((), rows, tokens))?.broadcast_add(&mask)?.reshape(scores.shape())?;
        }
        let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
        weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)
    }

    fn forward(&self, qkv: &Tensor) -> Result<Tensor> {
        let attend = |chunk: Range<usize>| {
            let (keys, values) = self.seen(&chunk)?;
            self.weights(&(self.split(qkv, &chunk)? * self.scale())?, &keys, chunk.len())?.matmul(&values)
        };
        self.merge(&self.chunks().map(attend).collect::<Result<Vec<_>>>()?)?.flatten_to(1)
    }

    /// The gradients of the queries, and of the keys and values of every token seen. Each is span × token × columns.
    fn backward(&self, qkv: &Tensor, d_out: &Tensor) -> Result<(Tensor, Tensor)> {
        let (mut d_queries, mut d_keys, mut d_values) = (Vec::new(), self.keys.zeros_like()?, self.keys.zeros_like()?);
        let total = self.keys.dim(1)?;
        let add = |sum: Tensor, part: Tensor| sum + part.pad_with_zeros(1, 0, total - part.dim(1)?)?;
        for chunk in self.chunks() {
            let (keys, values) = self.seen(&chunk)?;
            let (queries, d_out) = ((self.split(qkv, &chunk)? * self.scale())?, self.split(d_out, &chunk)?);
            let (weights, d_weights) = (self.weights(&queries, &keys, chunk.len())?, d_out.matmul(&values.t()?)?);
            let d_scores = (d_weights.broadcast_sub(&(&d_weights * &weights)?.sum_keepdim(D::Minus1)?)? * &weights)?;
            d_queries.push((d_scores.matmul(&keys)? * self.scale())?);
            d_keys = add(d_keys, d_scores.t()?.matmul(&queries)?)?;
            d_values = add(d_values, weights.t()?.matmul(&d_out)?)?;
        }
        let by_token =
            |x: Tensor| x.reshape((self.spans, (), total, self.heads.size))?.transpose(1, 2)?.flatten_from(2);
        Ok((self.merge(&d_queries)?, Tensor::cat(&[by_token(d_keys)?, by_token(d_values)?], 2)?))
    }
}

pub fn forward(qkv: &Tensor, heads: Heads, spans: &[Span], causal: bool, most_scores: usize) -> Result<Tensor> {
    let outputs = batches(spans, heads, causal, most_scores).map(|batch| batch?.forward(qkv));
    Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?.contiguous()
}

pub fn backward(
    qkv: &Tensor,
    heads: Heads,
    spans: &[Span],
    causal: bool,
    d_out: &Tensor,
    most_scores: usize,
) -> Result<AttentionGradients> {
    let (mut rows, mut shared) = (Vec::new(), None::<Tensor>);
    for batch in batches(spans, heads, causal, most_scores) {
        let batch = batch?;
        let (d_queries, d_seen) = batch.backward(qkv, d_out)?;
        let prefix = d_seen.dim(1)? - batch.rows;
        rows.push(Tensor::cat(&[d_queries, d_seen.narrow(1, prefix, batch.rows)?], 2)?.flatten_to(1)?);
        if prefix > 0 {
            let part = d_seen.narrow(1, 0, prefix)?.contiguous()?.sum(0)?;
            shared = Some(shared.map_or(Ok(part.clone()), |sum| sum + &part)?);
        }
    }
    Ok(AttentionGradients { qkv: Tensor::cat(&rows, 0)?.contiguous()?, shared })
}
