/// A finite number. Commas may only separate thousands: "1,5" could be either of two numbers, so it is neither.
pub fn parse_number(text: &str) -> Option<f64> {
    let text = text.trim();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let grouped = whole.split(',').skip(1).all(|group| group.len() == 3) && !fraction.contains(',');
    text.replace(',', "").parse().ok().filter(|number: &f64| grouped && number.is_finite())
}
