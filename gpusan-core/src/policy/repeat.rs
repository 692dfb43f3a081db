//! When two faults are one.

use super::severity;
use crate::fault::{AccessMode, Fault, Gap, Leeway, Missing};
use crate::{Kind, Severity};

/// Faults with one key are repeats of each other, and end as one finding.
///
/// Each stage names a `Site` as it can: a back end by its instruction, the runtime by its stacks, and
/// the report by its source line. An earlier stage may keep apart what a later one merges, by pairing
/// the key with whatever else a suppression or a cause could tell apart, but never the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepeatKey<Site> {
    site: Site,
    kind: Kind,
    other: Option<Site>,
}

impl<Site: Ord> RepeatKey<Site> {
    pub fn at(kind: Kind, site: Site) -> Self {
        Self { site, kind, other: None }
    }

    /// For a race, whose two sides have no order.
    pub fn between(kind: Kind, one: Site, another: Site) -> Self {
        let (site, other) = if one <= another { (one, another) } else { (another, one) };
        Self { site, kind, other: Some(other) }
    }

    /// [`Self::between`] if there is another side, and otherwise [`Self::at`].
    pub fn new(kind: Kind, site: Site, other: Option<Site>) -> Self {
        match other {
            Some(other) => Self::between(kind, site, other),
            None => Self::at(kind, site),
        }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The site, and a race's other one.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        [&self.site].into_iter().chain(&self.other)
    }
}

/// How repeats may differ and still each be worth telling. A finding shows one and mentions the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    severity: Severity,
    /// The variable that the fault is in.
    variable: Option<String>,
    detail: Detail,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Detail {
    None,
    Mode(AccessMode),
    ViewMode(AccessMode),
    Race { missing: Missing, leeway: Option<Leeway> },
    Code(String),
    Argument(usize),
    Gap(Gap),
}

impl Variant {
    pub fn of(fault: &Fault) -> Self {
        let detail = match fault {
            Fault::OutsideView { access, .. } => Detail::ViewMode(access.mode),
            Fault::OutOfBounds { access, .. }
            | Fault::OutOfLocalArray { access, .. }
            | Fault::UseAfterFree { access, .. }
            | Fault::Misaligned { access, .. }
            | Fault::InvalidAddress { access, .. } => Detail::Mode(access.mode),
            &Fault::DataRace { missing, leeway, .. } => Detail::Race { missing, leeway },
            Fault::ApiError { error, .. } => Detail::Code(error.clone()),
            Fault::ArgumentMismatch(mismatch) => Detail::Argument(mismatch.index),
            Fault::Unchecked(gap) => Detail::Gap(gap.clone()),
            _ => Detail::None,
        };
        let variable = fault.object().and_then(|object| object.name.clone());
        Self { severity: severity(fault), variable, detail }
    }
}
