//! Evaluates rules before a launch, when the roots are known but their tags are not.

use super::{Origin, Root, Rule};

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
pub fn scaled(factors: [&Origin; 2]) -> Origin {
    let [a, b] = factors.map(|factor| match factor {
        Origin::Fixed(roots) => doubted(roots),
        Origin::Unknown | Origin::Carried(_) => Vec::new(),
    });
    Origin::Fixed(sum(&[&a, &b]))
}

fn bounded(roots: Vec<Root>) -> Option<Origin> {
    (roots.len() <= MOST_ROOTS).then_some(Origin::Fixed(roots))
}

/// The rule's result, if it is the same throughout a launch.
pub fn fold(rule: &Rule) -> Option<Origin> {
    use Origin::{Carried, Fixed, Unknown};
    match rule {
        Rule::Lookup | Rule::Copy(Carried(_)) => None,
        Rule::Copy(origin) => Some(origin.clone()),
        Rule::Select(_, a, b) => join(a, b),
        Rule::Sum(Fixed(a), Fixed(b)) => bounded(sum(&[a, b])),
        Rule::Difference(Fixed(a), Fixed(b)) => bounded(sum(&[a, b, b])),
        Rule::Sum(a, b) | Rule::Difference(a, b) => [a, b].contains(&&Unknown).then_some(Unknown),
    }
}

/// An origin that serves for both, if there is one that need not be carried.
pub fn join(a: &Origin, b: &Origin) -> Option<Origin> {
    match (a, b) {
        (Origin::Fixed(a), Origin::Fixed(b)) => {
            // A doubt can only turn a tag into "unknown", which is never wrong.
            let doubts = sum(&[&doubted(a), &doubted(b)]);
            let (a, b) = (sum(&[a, &doubts]), sum(&[b, &doubts]));
            if a == b { bounded(a) } else { None }
        }
        (Origin::Unknown, Origin::Unknown) => Some(Origin::Unknown),
        _ => None,
    }
}

/// The cheapest rule with the same result.
pub fn simplify(rule: Rule) -> Rule {
    match (fold(&rule), rule) {
        (Some(origin), _) => Rule::Copy(origin),
        (_, Rule::Sum(a, b) | Rule::Difference(a, b)) if b == Origin::INTEGER => Rule::Copy(a),
        (_, Rule::Sum(a, b)) if a == Origin::INTEGER => Rule::Copy(b),
        (_, rule) => rule,
    }
}
