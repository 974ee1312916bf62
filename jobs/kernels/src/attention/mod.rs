//! Attention in one layout: spans of tokens that see a shared prefix and their own past, but not each other.
//!
//! A fused projection `qkv` has a row a token: every query head, then every key head, then every value head.

mod portable;

use candle_core::{Result, Tensor, bail};

use self::portable::Buffer;
use crate::Ops;
use crate::cpu::attention::{self as tuned, Blocks};
use crate::cpu::{matrix, packed, values};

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

    pub fn width(&self) -> usize {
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
    Buffer(Buffer),
    Blocks(Blocks),
}

impl KeyValues {
    pub fn append(&mut self, qkv: &Tensor) -> Result<()> {
        match &mut self.stored {
            Stored::Buffer(buffer) => buffer.append(qkv, self.heads)?,
            Stored::Blocks(blocks) => blocks.append(&values(qkv)?),
        }
        Ok(())
    }

    fn buffer(&self) -> Result<&Buffer> {
        let Stored::Buffer(buffer) = &self.stored else { bail!("these keys were stored by the tuned operations") };
        Ok(buffer)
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

impl<'a> Span<'a> {
    pub fn of_runs(stored: &'a [KeyValues], lengths: &[usize]) -> Vec<Self> {
        stored.iter().zip(lengths).map(|(own, &rows)| Self { rows, shared: None, own }).collect()
    }
}

pub struct AttentionGradients {
    pub qkv: Tensor,
    /// For the keys and values of the one shared prefix, summed over the spans.
    pub shared: Option<Tensor>,
}

impl Ops {
    pub fn key_values(&self, heads: Heads) -> KeyValues {
        let stored = if self.tuned { Stored::Blocks(Blocks::new(heads)) } else { Stored::Buffer(Buffer::default()) };
        KeyValues { heads, stored }
    }

    pub fn attention(&self, qkv: &Tensor, heads: Heads, spans: &[Span], causal: bool) -> Result<Tensor> {
        if self.tuned {
            return matrix(tuned::forward(&values(qkv)?, heads, &tuned_spans(spans)?, causal), heads.query_width());
        }
        portable::forward(qkv, heads, spans, causal, self.values_at_once)
    }

    /// Stores runs of rows, each on its own.
    pub fn key_values_of_runs(&self, qkv: &Tensor, heads: Heads, lengths: &[usize]) -> Result<Vec<KeyValues>> {
        let mut end = 0;
        let store = |&rows: &usize| {
            let mut own = self.key_values(heads);
            end += rows;
            own.append(&qkv.narrow(0, end - rows, rows)?).map(|()| own)
        };
        lengths.iter().map(store).collect()
    }

    /// For runs of rows that see all of their own run and nothing else, as in a vision tower.
    pub fn attention_within(&self, qkv: &Tensor, heads: Heads, lengths: &[usize]) -> Result<Tensor> {
        match self.packed_format() {
            Some(format) => matrix(packed::attention(format, &values(qkv)?, heads, lengths), heads.query_width()),
            None => self.attention(
                qkv,
                heads,
                &Span::of_runs(&self.key_values_of_runs(qkv, heads, lengths)?, lengths),
                false,
            ),
        }
    }

    /// For spans that have one shared prefix, or none, and no past of their own.
    pub fn attention_backward(
        &self,
        qkv: &Tensor,
        heads: Heads,
        spans: &[Span],
        causal: bool,
        d_out: &Tensor,
    ) -> Result<AttentionGradients> {
        if self.tuned {
            let (qkv, shared) = tuned::backward(&values(qkv)?, heads, &tuned_spans(spans)?, causal, &values(d_out)?);
            let shared = (!shared.is_empty()).then(|| matrix(shared, heads.key_value_width())).transpose()?;
            return Ok(AttentionGradients { qkv: matrix(qkv, heads.width())?, shared });
        }
        portable::backward(qkv, heads, spans, causal, d_out, self.values_at_once)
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
