//! Attention in one layout: spans of tokens that see a shared prefix and their own past, but not each other.
//!
//! A fused projection `qkv` has a row a token: every query head, then every key head, then every value head.

use candle_core::{D, Result, Tensor, bail};

use crate::Ops;
use crate::cpu::attention::{self as tuned, Blocks};
use crate::cpu::{matrix, values};

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    pub fn query_width(&self) -> usize {
        self.query * self.size
    }

    /// The width of the keys and values together.
    pub fn key_value_width(&self) -> usize {
        2 * self.key_value * self.size
    }

    pub(crate) fn width(&self) -> usize {
        self.query_width() + self.key_value_width()
    }

    /// Query heads for each key head.
    pub(crate) fn group(&self) -> usize {
        self.query / self.key_value
    }
}

/// One layer's keys and values for one run of tokens.
pub struct KeyValues {
    heads: Heads,
    stored: Stored,
}

enum Stored {
    Rows(Vec<Tensor>),
    Blocks(Blocks),
}

impl KeyValues {
    pub fn append(&mut self, qkv: &Tensor) -> Result<()> {
        match &mut self.stored {
            Stored::Rows(rows) => rows.push(qkv.narrow(1, self.heads.query_width(), self.heads.key_value_width())?),
            Stored::Blocks(blocks) => blocks.append(&values(qkv)?),
        }
        Ok(())
    }

    fn rows(&self) -> Result<&[Tensor]> {
        let Stored::Rows(rows) = &self.stored else { bail!("these keys were stored by the tuned operations") };
        Ok(rows)
    }

    fn blocks(&self) -> Result<&Blocks> {
        let Stored::Blocks(blocks) = &self.stored else { bail!("these keys were stored by the portable operations") };
        Ok(blocks)
    }
}

/// Consecutive rows of `qkv`, already appended to `own`.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub rows: usize,
    pub shared: Option<&'a KeyValues>,
    pub own: &'a KeyValues,
}

pub struct AttentionGradients {
    pub qkv: Tensor,
    /// For the keys and values of the one shared prefix, summed over the spans.
    pub shared: Option<Tensor>,
}

impl Ops {
    pub fn key_values(&self, heads: Heads) -> KeyValues {
        let stored = if self.tuned { Stored::Blocks(Blocks::new(heads)) } else { Stored::Rows(Vec::new()) };
        KeyValues { heads, stored }
    }

    pub fn attention(&self, qkv: &Tensor, heads: Heads, spans: &[Span], causal: bool) -> Result<Tensor> {
        if self.tuned {
            return matrix(tuned::forward(&values(qkv)?, heads, &tuned_spans(spans)?, causal), heads.query_width());
        }
        let outputs = portable_spans(qkv, heads, spans, causal)
            .map(|span| span.and_then(|span| merge_heads(&span.weights.matmul(&span.values)?, heads)));
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }

    /// For causal spans that have one shared prefix, or none, and no past of their own.
    pub fn attention_backward(
        &self,
        qkv: &Tensor,
        heads: Heads,
        spans: &[Span],
        d_out: &Tensor,
    ) -> Result<AttentionGradients> {
        if self.tuned {
            let (qkv, shared) = tuned::backward(&values(qkv)?, heads, &tuned_spans(spans)?, &values(d_out)?);
            let shared = (!shared.is_empty()).then(|| matrix(shared, heads.key_value_width())).transpose()?;
            return Ok(AttentionGradients { qkv: matrix(qkv, heads.width())?, shared });
        }
        let (mut rows, mut shared) = (Vec::new(), None::<Tensor>);
        for span in portable_spans(qkv, heads, spans, true) {
            let PortableSpan { start, count, queries, keys, values, weights } = span?;
            let d_out = split_heads(&d_out.narrow(0, start, count)?, heads)?;
            let d_weights = d_out.matmul(&values.t()?)?;
            let d_scores = (d_weights.broadcast_sub(&(&d_weights * &weights)?.sum_keepdim(D::Minus1)?)? * &weights)?;
            let d_scores = (d_scores / (heads.size as f64).sqrt())?;
            let d_keys_values = Tensor::cat(&[d_scores.t()?.matmul(&queries)?, weights.t()?.matmul(&d_out)?], 0)?;
            let d_keys_values = d_keys_values.transpose(0, 1)?.flatten_from(1)?;
            let prefix = d_keys_values.dim(0)? - count;
            let d_queries = merge_heads(&d_scores.matmul(&keys)?, heads)?;
            rows.push(Tensor::cat(&[d_queries, d_keys_values.narrow(0, prefix, count)?], 1)?);
            if prefix > 0 {
                let part = d_keys_values.narrow(0, 0, prefix)?;
                shared = Some(shared.map_or(Ok(part.clone()), |sum| sum + &part)?);
            }
        }
        Ok(AttentionGradients { qkv: Tensor::cat(&rows, 0)?.contiguous()?, shared })
    }
}

fn tuned_spans<'a>(spans: &[Span<'a>]) -> Result<Vec<tuned::Span<'a>>> {
    let mut end = 0;
    let convert = |span: &Span<'a>| {
        end += span.rows;
        let shared = span.shared.map(KeyValues::blocks).transpose()?;
        Ok(tuned::Span { rows: end - span.rows..end, shared, own: span.own.blocks()? })
    };
    spans.iter().map(convert).collect()
}

/// Each tensor is key heads × (queries of that head's group, or keys) × the rest.
struct PortableSpan {
    start: usize,
    count: usize,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    weights: Tensor,
}

fn portable_spans(
    qkv: &Tensor,
    heads: Heads,
    spans: &[Span],
    causal: bool,
) -> impl Iterator<Item = Result<PortableSpan>> {
    let mut end = 0;
    spans.iter().map(move |span| {
        let (start, count) = (end, span.rows);
        end += count;
        let seen = Tensor::cat(&[span.shared.map_or(Ok(&[][..]), KeyValues::rows)?, span.own.rows()?].concat(), 0)?;
        let total = seen.dim(0)?;
        let seen = seen.reshape((total, (), heads.size))?.transpose(0, 1)?.contiguous()?;
        let (keys, values) = (seen.narrow(0, 0, heads.key_value)?, seen.narrow(0, heads.key_value, heads.key_value)?);
        let queries = split_heads(&qkv.narrow(0, start, count)?.narrow(1, 0, heads.query_width())?, heads)?;
        let mut scores = (queries.matmul(&keys.t()?)? / (heads.size as f64).sqrt())?;
        if causal {
            let hidden = |query: usize, key: usize| key > total - count + query % count;
            let mask = (0..heads.group() * count)
                .flat_map(|query| (0..total).map(move |key| if hidden(query, key) { f32::NEG_INFINITY } else { 0.0 }));
            scores = scores.broadcast_add(&Tensor::from_iter(mask, qkv.device())?.reshape(((), total))?)?;
        }
        let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
        let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?;
        Ok(PortableSpan { start, count, queries, keys, values, weights })
    })
}

fn split_heads(x: &Tensor, heads: Heads) -> Result<Tensor> {
    x.reshape(((), heads.query, heads.size))?.transpose(0, 1)?.reshape((heads.key_value, (), heads.size))
}

fn merge_heads(x: &Tensor, heads: Heads) -> Result<Tensor> {
    x.reshape((heads.query, (), heads.size))?.transpose(0, 1)?.reshape(((), heads.query_width()))
}
