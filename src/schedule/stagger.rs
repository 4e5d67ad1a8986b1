//! The order of work on spans that each need several visits.

use crate::db::heap::Span;
use crate::store::job_rows::Slice;
use crate::store::locator::Remaining;

const STRIPES: usize = 6;
/// Below this there is little to save, and many such jobs at once would push each other's spans out
/// of the cache between stripes.
const FEWEST_ROWS_TO_STRIPE: u64 = 50_000;

/// Freshly staged pages are full, so an update moves its row and inserts into the random primary
/// key. Once one stripe of a page has moved out and committed, reading the next prunes the page,
/// and the other stripes are updated in place.
///
/// Pruning waits for every older transaction, so twice the chunks in flight come between two stripes.
pub fn for_updates(remaining: Remaining, chunks_in_flight: usize) -> Vec<Slice> {
    if remaining.rows < FEWEST_ROWS_TO_STRIPE {
        return remaining.spans.into_iter().map(Slice::whole).collect();
    }
    let lag = (2 * chunks_in_flight / STRIPES).max(1);
    let slice = |(span, stripe)| match stripe {
        STRIPES => Slice::Tidy(span),
        _ => Slice::Striped {
            span,
            stripe: stripe as i32,
            stripes: STRIPES as i32,
        },
    };
    staggered(&remaining.spans, STRIPES + 1, lag)
        .map(slice)
        .collect()
}

/// Each span is tidied once the chunks in flight have surely moved past it.
pub fn for_deletes(remaining: Remaining, chunks_in_flight: usize) -> Vec<Slice> {
    let slice = |(span, visit)| match visit {
        0 => Slice::whole(span),
        _ => Slice::Tidy(span),
    };
    staggered(&remaining.spans, 2, chunks_in_flight)
        .map(slice)
        .collect()
}

/// Every `(span, visit)`, with each visit trailing the one before by `lag` spans. A span has time to
/// commit between its visits, and is still cached at the next. Visits that write much are mixed with
/// those that write little, so the server's disk and cores work at the same time.
fn staggered(spans: &[Span], visits: usize, lag: usize) -> impl Iterator<Item = (Span, usize)> {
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
    use crate::db::heap::span;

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
