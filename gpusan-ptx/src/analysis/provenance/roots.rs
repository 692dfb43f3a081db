//! Evaluates rules before a launch, when the roots are known but their tags are not.

use super::{Root, TagOrigin, TagRule};

/// A longer list is carried instead, which bounds the work for each register.
const MOST_ROOTS: usize = 24;

/// Sorted, and with no root more than twice, since a third changes no sum.
fn sum(parts: &[&[Root]]) -> Vec<Root> {
    let mut roots = parts.concat();
    roots.sort_unstable();
    roots.chunk_by(Root::eq).flat_map(|same| same.iter().take(2)).copied().collect()
}

/// Doubts the roots by listing each twice. The sum is then "integer" if all are, and else "unknown".
pub fn doubt(roots: &[Root]) -> Vec<Root> {
    sum(&[roots, roots])
}

/// The roots that are there twice.
fn doubted(roots: &[Root]) -> Vec<Root> {
    roots.chunk_by(Root::eq).filter(|same| same.len() > 1).flatten().copied().collect()
}

/// The roots of a product or a quotient.
///
/// That is an integer, unless it scales the distance between two pointers, as `a[b - a]` does.
pub fn scaled(factors: [&TagOrigin; 2]) -> TagOrigin {
    let [a, b] = factors.map(|factor| match factor {
        TagOrigin::Fixed(roots) => doubted(roots),
        TagOrigin::Unknown | TagOrigin::Carried(_) => Vec::new(),
    });
    TagOrigin::Fixed(sum(&[&a, &b]))
}

fn bounded(roots: Vec<Root>) -> Option<TagOrigin> {
    (roots.len() <= MOST_ROOTS).then_some(TagOrigin::Fixed(roots))
}

/// The rule's result, if it is the same throughout a launch.
pub fn fold(rule: &TagRule) -> Option<TagOrigin> {
    use TagOrigin::{Carried, Fixed, Unknown};
    match rule {
        TagRule::Lookup | TagRule::Copy(Carried(_)) => None,
        TagRule::Copy(origin) => Some(origin.clone()),
        TagRule::Select(_, a, b) => join(a, b),
        TagRule::Sum(Fixed(a), Fixed(b)) => bounded(sum(&[a, b])),
        TagRule::Difference(Fixed(a), Fixed(b)) => bounded(sum(&[a, b, b])),
        TagRule::Sum(a, b) | TagRule::Difference(a, b) => {
            [a, b].contains(&&Unknown).then_some(Unknown)
        }
    }
}

/// An origin that serves for both, if there is one that need not be carried.
pub fn join(a: &TagOrigin, b: &TagOrigin) -> Option<TagOrigin> {
    match (a, b) {
        (TagOrigin::Fixed(a), TagOrigin::Fixed(b)) => {
            // A doubt can only turn a tag into "unknown", which is never wrong.
            let doubts = sum(&[&doubted(a), &doubted(b)]);
            let (a, b) = (sum(&[a, &doubts]), sum(&[b, &doubts]));
            if a == b { bounded(a) } else { None }
        }
        (TagOrigin::Unknown, TagOrigin::Unknown) => Some(TagOrigin::Unknown),
        _ => None,
    }
}

/// The cheapest rule with the same result.
pub fn simplify(rule: TagRule) -> TagRule {
    match (fold(&rule), rule) {
        (Some(origin), _) => TagRule::Copy(origin),
        (_, TagRule::Sum(a, b) | TagRule::Difference(a, b)) if b == TagOrigin::INTEGER => {
            TagRule::Copy(a)
        }
        (_, TagRule::Sum(a, b)) if a == TagOrigin::INTEGER => TagRule::Copy(b),
        (_, rule) => rule,
    }
}
