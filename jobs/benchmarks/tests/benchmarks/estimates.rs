use reelproof_benchmarks::Estimate;

/// Each video's values.
fn estimate(videos: impl IntoIterator<Item = Vec<f64>>) -> Estimate {
    let values = videos
        .into_iter()
        .enumerate()
        .flat_map(|(video, values)| values.into_iter().map(move |value| (video.to_string(), value)));
    Estimate::pooled(values.collect()).unwrap()
}

fn rounded(interval: [f64; 2]) -> [f64; 2] {
    interval.map(|end| (end * 10.0).round() / 10.0)
}

#[test]
fn questions_that_share_a_video_count_as_one() {
    let right = |video: u32| f64::from(video < 60);
    // Wilson's interval for 60 of 99, with Student's t.
    assert_eq!(rounded(estimate((0..100).map(|video| vec![right(video)])).interval()), [50.0, 69.2]);
    assert_eq!(rounded(estimate((0..100).map(|video| vec![right(video); 5])).interval()), [50.0, 69.2]);
    assert_eq!(rounded(estimate((0..500).map(|video| vec![right(video % 100)])).interval()), [55.6, 64.2]);
}

#[test]
fn a_perfect_score_on_few_videos_is_not_certain() {
    assert_eq!(rounded(estimate(vec![vec![1.0; 3]; 10]).interval()), [66.2, 100.0]);
    assert_eq!(estimate([vec![1.0; 99]]).interval(), [0.0, 100.0]);
    assert!(!estimate(vec![vec![0.0; 99]; 2]).minus(&estimate(vec![vec![1.0; 99]; 2])).is_a_drop(1));
}

#[test]
fn the_paired_test_is_mcnemar_s_for_single_questions() {
    // 15 turn wrong and 5 right: χ² = 100 / 20.
    let before = estimate((0..200).map(|video| vec![f64::from(video < 100)]));
    let after = estimate((0..200).map(|video| vec![f64::from((15..105).contains(&video))]));
    let gap = after.minus(&before);
    assert!(gap.gap == -5.0 && (gap.p - 0.025_347).abs() < 1e-6, "{gap:?}");
    assert_eq!([1, 3, 4].map(|comparisons| gap.is_a_drop(comparisons)), [true, true, false]);
    assert!(!before.minus(&after).is_a_drop(1) && before.minus(&before).p == 1.0);
}
