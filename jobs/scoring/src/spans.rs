use reelproof_data::Span;

/// The time that any of the spans covers.
fn covered(spans: &[Span]) -> f64 {
    let mut spans = spans.to_vec();
    spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let add =
        |(sum, reached): (f64, f64), [start, end]: Span| (sum + (end - start.max(reached)).max(0.0), reached.max(end));
    spans.into_iter().filter(|[start, end]| start < end).fold((0.0, f64::MIN), add).0
}

/// Intersection over union, with each side's spans merged.
pub fn iou(a: &[Span], b: &[Span]) -> f64 {
    let union = covered(&[a, b].concat());
    if union > 0.0 { ((covered(a) + covered(b) - union) / union).clamp(0.0, 1.0) } else { 0.0 }
}
