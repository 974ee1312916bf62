//! Every benchmark, as a description over the shared readers and metrics.

mod custom;
mod grounding;
mod hallucination;
mod knowledge;
mod perception;
mod tempcompass;

use reelproof_spec::BenchmarkName;

use crate::Description;

pub fn describe(name: BenchmarkName) -> &'static Description {
    match name {
        BenchmarkName::Custom => &custom::CUSTOM,
        BenchmarkName::Eventhallusion => &hallucination::EVENTHALLUSION,
        BenchmarkName::Haven => &hallucination::HAVEN,
        BenchmarkName::Mmvu => &knowledge::MMVU,
        BenchmarkName::Mvbench => &perception::MVBENCH,
        BenchmarkName::Nextgqa => &grounding::NEXTGQA,
        BenchmarkName::Nextqa => &grounding::NEXTQA,
        BenchmarkName::Tempcompass => &tempcompass::TEMPCOMPASS,
        BenchmarkName::Tvbench => &perception::TVBENCH,
        BenchmarkName::TvgBench => &grounding::TVG_BENCH,
        BenchmarkName::VcrBench => &knowledge::VCR_BENCH,
        BenchmarkName::VideoHolmes => &knowledge::VIDEO_HOLMES,
        BenchmarkName::VideoMme => &knowledge::VIDEO_MME,
        BenchmarkName::VideoTt => &knowledge::VIDEO_TT,
        BenchmarkName::Videohallucer => &hallucination::VIDEOHALLUCER,
        BenchmarkName::Videommmu => &knowledge::VIDEOMMMU,
        BenchmarkName::Vidhalluc => &hallucination::VIDHALLUC,
        BenchmarkName::Vinoground => &perception::VINOGROUND,
        BenchmarkName::VsiBench => &perception::VSI_BENCH,
    }
}
