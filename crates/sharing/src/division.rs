//! Divides a rate among processes that each work it out from the same figures.

/// Nobody gets less than they want while another gets more than they do. What nobody wants is split evenly, so the
/// parts add up to the whole. A wish may be infinite.
pub fn fair_part(whole: f64, own_wish: f64, other_wishes: impl IntoIterator<Item = f64>) -> f64 {
    let mut wishes = Vec::from_iter(other_wishes.into_iter().chain([own_wish]));
    wishes.sort_by(f64::total_cmp);
    let mut left = whole;
    for (served, wish) in wishes.iter().enumerate() {
        let even = left / (wishes.len() - served) as f64;
        if *wish >= even {
            return own_wish.min(even);
        }
        left -= wish;
    }
    own_wish + left / wishes.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts<const N: usize>(wishes: [f64; N]) -> [f64; N] {
        std::array::from_fn(|own| fair_part(90.0, wishes[own], (0..N).filter(|it| *it != own).map(|it| wishes[it])))
    }

    #[test]
    fn modest_wishes_are_met_and_the_rest_is_split_evenly() {
        assert_eq!(parts([f64::INFINITY, 10.0, 50.0]), [40.0, 10.0, 40.0]);
        assert_eq!(parts([f64::INFINITY, 0.0]), [90.0, 0.0]);
        assert_eq!(parts([10.0, 20.0]), [40.0, 50.0]);
        assert_eq!(parts([1.0]), [90.0]);
    }
}
