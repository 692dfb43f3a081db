//! A change to one file of a package. Every line keeps its number, so findings keep their places.

#[derive(Clone, Copy, Debug)]
enum EditPlacement {
    After,
    Instead,
    AtEnd,
}

#[derive(Clone, Copy, Debug)]
pub struct Edit {
    /// From the package's folder.
    pub file: &'static str,
    /// Texts of one line each. The edit is made for each occurrence of the first. From there the others
    /// are sought in turn, and the last one marks the place.
    anchors: &'static [&'static str],
    placement: EditPlacement,
    /// Unless it is appended, its lines are joined, so it can hold no `//` comment.
    text: &'static str,
    is_optional: bool,
}

impl Edit {
    pub const fn after(
        file: &'static str,
        anchors: &'static [&'static str],
        text: &'static str,
    ) -> Self {
        Self { file, anchors, placement: EditPlacement::After, text, is_optional: false }
    }

    pub const fn replace(
        file: &'static str,
        anchors: &'static [&'static str],
        text: &'static str,
    ) -> Self {
        Self { placement: EditPlacement::Instead, ..Self::after(file, anchors, text) }
    }

    pub const fn append(file: &'static str, text: &'static str) -> Self {
        Self { placement: EditPlacement::AtEnd, ..Self::after(file, &[], text) }
    }

    /// For code that only some of the versions have.
    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// `None` if the source is not what the edit was written for.
    pub fn apply(&self, source: &str) -> Option<String> {
        let Some((first, others)) = self.anchors.split_first() else {
            return Some(format!("{source}\n{}", self.text));
        };
        let (mut edited, mut rest) = (String::new(), source);
        while let Some(start) = rest.find(first) {
            let mut place = start..start + first.len();
            for anchor in others {
                let start = place.end + rest[place.end..].find(anchor)?;
                place = start..start + anchor.len();
            }
            let is_replaced = matches!(self.placement, EditPlacement::Instead);
            edited += &rest[..if is_replaced { place.start } else { place.end }];
            edited += &self.text.replace('\n', " ");
            rest = &rest[place.end..];
        }
        (self.is_optional || rest.len() < source.len()).then(|| edited + rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_made_at_each_place_and_moves_no_line() {
        let source = "fn a() {\r\n x; }\nfn b() {\n x; x; }";
        let edited = Edit::after("", &["fn ", "x;"], "y;\nz;").apply(source);
        assert_eq!(edited.unwrap(), "fn a() {\r\n x;y; z; }\nfn b() {\n x;y; z; x; }");
        let edited = Edit::replace("", &["fn b", "x"], "y").apply(source);
        assert_eq!(edited.unwrap(), "fn a() {\r\n x; }\nfn b() {\n y; x; }");
    }

    #[test]
    fn a_missing_anchor_spoils_the_edit() {
        assert_eq!(Edit::after("", &["absent"], "").apply("text"), None);
        assert_eq!(Edit::after("", &["text", "absent"], "").optional().apply("text"), None);
        assert_eq!(Edit::after("", &["absent"], "").optional().apply("text").unwrap(), "text");
    }
}
