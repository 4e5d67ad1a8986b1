//! The order of work on spans that each need several visits.

use crate::store::heap::Span;

/// Every `(span, visit)`, with each visit trailing the one before by `lag` spans. A span has time to
/// commit between its visits, and is still cached at the next. Visits that write much are mixed with
/// those that write little, so the server's disk and cores work at the same time.
pub fn staggered(spans: &[Span], visits: usize, lag: usize) -> impl Iterator<Item = (Span, usize)> {
    (0..spans.len() + lag * (visits - 1)).flat_map(move |front| {
        let trailing = move |visit| {
            spans
                .get(front.checked_sub(visit * lag)?)
                .cloned()
                .zip(Some(visit))
        };
        (0..visits).filter_map(trailing)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::heap::span;

    #[test]
    fn each_span_gets_each_visit_once_and_in_turn() {
        let order = Vec::from_iter(staggered(&[0, 1, 2, 3].map(span), 2, 2));
        let expected = [
            (0, 0),
            (1, 0),
            (2, 0),
            (0, 1),
            (3, 0),
            (1, 1),
            (2, 1),
            (3, 1),
        ];
        assert_eq!(order, expected.map(|(number, visit)| (span(number), visit)));
    }
}
