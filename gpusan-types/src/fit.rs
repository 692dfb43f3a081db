//! Whether an argument fits its parameter. `docs/arguments.md` has the rules as a table.

use gpusan_core::mismatch::Misfit;
use gpusan_core::policy::padding::ElementLayout;
use gpusan_core::ranges::RangeSet;
use gpusan_ptx::analysis::handling::Handling;

use super::layout::FlatField;
use super::{Form, LaunchType, POINTER_BYTES};

/// Linux maps nothing below this, so a smaller number is no address.
const LOWEST_ADDRESS: u128 = 1 << 16;

#[derive(Clone, Copy)]
pub enum Given<'a> {
    /// With its bytes, if it is an integer.
    Value(&'a LaunchType, u128),
    /// With the type of its elements, unless that is not known or it has none.
    Buffer(Option<&'a LaunchType>),
}

pub fn misfit(given: Given, declared: &LaunchType, handling: Handling) -> Option<Misfit> {
    match given {
        Given::Buffer(element) => buffer_misfit(element, declared, handling),
        Given::Value(passed, bits) => value_misfit(passed, bits, declared),
    }
}

/// Whether the driver would read beyond an argument of this size. C++ gives an empty struct a byte.
pub fn is_read_past(size: u64, declared: &LaunchType) -> bool {
    size < declared.size && !declared.flat_fields().is_empty()
}

fn value_misfit(passed: &LaunchType, bits: u128, declared: &LaunchType) -> Option<Misfit> {
    let is_integer = matches!(passed.form, Form::Integer { .. });
    if matches!(declared.form, Form::Pointer(_)) && passed.is_number() {
        let is_address = is_integer && !(1..LOWEST_ADDRESS).contains(&bits);
        return (!is_address || passed.size != POINTER_BYTES).then_some(Misfit::ScalarForBuffer);
    }
    let size = Misfit::Size { passed: passed.size, declared: declared.size };
    if passed.size < declared.size {
        return is_read_past(passed.size, declared).then_some(size);
    }
    if passed.size > declared.size {
        let is_only_padded = passed.flat_fields().iter().all(|it| it.bytes.end <= declared.size);
        if !is_only_padded {
            return narrowed(passed, bits, declared).or(Some(size));
        }
    }
    if passed.is_number() && declared.is_number() {
        return (!are_alike(passed, declared)).then_some(Misfit::Representation);
    }
    // Small vectors and structs travel packed into integers.
    let is_packed = is_integer && !declared.is_number();
    (!is_packed).then(|| field_misfit(passed, declared))?
}

fn narrowed(passed: &LaunchType, bits: u128, declared: &LaunchType) -> Option<Misfit> {
    let Form::Integer { is_signed } = passed.form else { return None };
    let width = 8 * declared.size as u32;
    let positive_bits = match declared.form {
        Form::Bool => 1,
        Form::Integer { is_signed } => width - u32::from(is_signed),
        Form::Opaque if declared.size.is_power_of_two() => width,
        _ => return None,
    };
    let unused = 128 - 8 * passed.size as u32;
    Some(match (bits << unused).cast_signed() >> unused {
        negative @ ..0 if is_signed => {
            Misfit::Narrowed { value: negative.to_string(), is_kept: negative >> (width - 1) == -1 }
        }
        _ => Misfit::Narrowed { value: bits.to_string(), is_kept: bits >> positive_bits == 0 },
    })
}

fn is_float(number: &LaunchType) -> bool {
    matches!(number.form, Form::Float | Form::BrainFloat)
}

/// For two numbers. Code without a type for half floats keeps them in integers.
fn are_alike(one: &LaunchType, other: &LaunchType) -> bool {
    one.size == other.size
        && match (is_float(one), is_float(other)) {
            (true, true) => one.form == other.form,
            (false, false) => true,
            _ => one.size <= 2,
        }
}

fn buffer_misfit(
    element: Option<&LaunchType>,
    declared: &LaunchType,
    handling: Handling,
) -> Option<Misfit> {
    let may_be_address = match declared.form {
        Form::Pointer(_) => return element_misfit(element?, declared.pointee()?, handling),
        _ if handling == Handling::Number => false,
        Form::Integer { is_signed } => !is_signed && !declared.name.ends_with("size_t"),
        _ => !declared.is_number() && declared.flat_fields().len() == 1,
    };
    (!may_be_address || declared.size != POINTER_BYTES).then_some(Misfit::BufferForScalar)
}

fn element_misfit(
    element: &LaunchType,
    pointee: &LaunchType,
    handling: Handling,
) -> Option<Misfit> {
    let misfit = Misfit::Element { passed: element.size, declared: pointee.size };
    let (element, pointee) = (unwrapped(element), unwrapped(pointee));
    if [element, pointee].iter().any(|side| side.size == 0 || side.is_bytes()) {
        return None;
    }
    let (passed, declared) = (element.innermost(), pointee.innermost());
    let (small, large) = (element.size.min(pointee.size), element.size.max(pointee.size));
    let is_vector = declared.is_number() && !pointee.is_number();
    let fits = match (element.is_number(), pointee.is_number()) {
        _ if is_misread(element, pointee, handling) => false,
        (true, true) => {
            // Atomics and sorts take floats by their bits.
            let takes_bits = pointee.form == Form::Integer { is_signed: false }
                || handling == Handling::AtomicBits && !is_float(pointee);
            let is_bits = small == large && takes_bits;
            are_alike(element, pointee) || is_bits || is_half(element) && !is_float(pointee)
        }
        (true, false) => {
            may_be_made_of(pointee, element) || is_vector && handling == Handling::Moved
        }
        (false, true) => may_be_made_of(element, pointee),
        _ if !large.is_multiple_of(small) => false,
        // Kernels move whole structs as vectors such as `float4`, whatever they hold.
        _ if declared.is_number() => !passed.is_number() || may_be_made_of(pointee, passed),
        _ if small == large => return field_misfit(element, pointee),
        _ if passed.is_number() => may_be_made_of(pointee, passed),
        _ if element.size == small => may_hold_several(pointee, element),
        _ => may_hold_several(element, pointee),
    };
    (!fits).then_some(misfit)
}

/// A struct of one number stands for that number.
fn unwrapped(outer: &LaunchType) -> &LaunchType {
    match &outer.flat_fields()[..] {
        [only] if only.of.is_number() && only.of.size == outer.size => only.of,
        _ => outer,
    }
}

/// Whether the kernel computes with the elements as one sort of number, and they hold none of that sort.
/// Narrow numbers are packed into wider ones of any sort, so they prove nothing.
fn is_misread(element: &LaunchType, pointee: &LaunchType, handling: Handling) -> bool {
    fn wide_numbers(of: &LaunchType) -> Option<Vec<&LaunchType>> {
        let parts = Vec::from_iter(of.flat_fields().iter().map(|field| field.of.innermost()));
        parts.iter().all(|it| it.is_number() && it.size > 2).then_some(parts)
    }
    let Some((held, taken)) = wide_numbers(element).zip(wide_numbers(pointee)) else {
        return false;
    };
    let is_used = |number: &&LaunchType| match handling {
        Handling::Integers => !is_float(number),
        Handling::Floats => is_float(number),
        _ => false,
    };
    let used = Vec::from_iter(taken.into_iter().filter(is_used));
    // Big numbers are cut into unsigned limbs of any size.
    let is_limb = |number: &LaunchType| number.form == Form::Integer { is_signed: false };
    let serves = |own: &LaunchType, wanted: &LaunchType| {
        are_alike(own, wanted) || is_limb(wanted) && !is_float(own)
    };
    !used.is_empty() && !used.iter().any(|wanted| held.iter().any(|own| serves(own, wanted)))
}

fn is_half(number: &LaunchType) -> bool {
    is_float(number) && number.size == 2
}

/// For two structs, of which the size of `outer` is a multiple of the other's.
fn may_hold_several(outer: &LaunchType, inner: &LaunchType) -> bool {
    let Form::Struct(members) = &outer.form else { return true };
    let is_newtype = inner.flat_fields().len() == 1;
    let is_one = |part: &LaunchType| part.size == inner.size && (is_newtype || !part.is_number());
    inner.form == Form::Opaque || members.iter().all(|member| is_one(member.of.innermost()))
}

/// Whether a buffer of this number may stand for one of `whole`.
///
/// Integers and half floats are moved in wider units of any type. So the two conflict only where
/// `whole` is all floats, and none of them is like the number.
fn may_be_made_of(whole: &LaunchType, number: &LaunchType) -> bool {
    let may_hold = |field: &FlatField| {
        let part = field.of.innermost();
        let is_packed = is_half(part) && !is_float(number) || is_half(number) && part.size > 2;
        !is_float(part) || are_alike(part, number) || is_packed
    };
    let fields = whole.flat_fields();
    fields.is_empty() || fields.iter().any(may_hold)
}

/// For two types that take the same room.
fn field_misfit(passed: &LaunchType, declared: &LaunchType) -> Option<Misfit> {
    let (ours, theirs) = (passed.flat_fields(), declared.flat_fields());
    let covered = RangeSet::from_iter(ours.iter().map(|field| field.bytes.clone()));
    for field in theirs.iter().filter(|it| it.of.innermost().is_number() && !it.is_filler()) {
        let clash = ours.iter().find(|own| own.overlaps(field) && !fields_agree(own, field));
        let on_padding = RangeSet::from_iter(Some(field.bytes.clone())).difference(&covered);
        // A vector or an array may be longer than what Rust puts into it.
        let is_missing = match field.of.is_number() {
            true => !on_padding.is_empty(),
            false => on_padding.total() == field.of.size,
        };
        if clash.is_some() || is_missing {
            let passed = clash.map(FlatField::placed);
            return Some(Misfit::Field { passed, declared: field.placed() });
        }
    }
    let namesake = |field: &FlatField| ours.iter().find(|own| own.path == field.path);
    let pairs = theirs.iter().map(|field| Some((namesake(field)?, field)));
    let pairs: Vec<_> = pairs.collect::<Option<_>>()?;
    let (own, field) = pairs.iter().find(|(own, field)| own.bytes.start != field.bytes.start)?;
    Some(Misfit::FieldOrder { declared: field.placed(), passed_offset: own.bytes.start })
}

fn fields_agree(one: &FlatField, other: &FlatField) -> bool {
    let [a, b] = [one, other].map(|field| field.of.innermost());
    if !a.is_number() || one.is_filler() {
        return true;
    }
    // An array of bytes may hold anything, and one of integers may be cut into other limbs.
    let is_storage = |field: &FlatField, rest: &LaunchType| {
        let part = field.of.innermost();
        let is_bits = !is_float(part) || is_half(part);
        !field.of.is_number() && (field.of.is_bytes() || is_bits && !is_float(rest))
    };
    let is_in_step = one.bytes.start.abs_diff(other.bytes.start).is_multiple_of(a.size);
    are_alike(a, b) && is_in_step || is_storage(one, b) || is_storage(other, a)
}

/// How a buffer's elements are laid out. A byte is padding if either side says so.
pub fn element_layout(element: &LaunchType, pointee: Option<&LaunchType>) -> Option<ElementLayout> {
    let own = element.layout().filter(|_| !element.is_bytes());
    let Some(pointee) = pointee.filter(|pointee| !pointee.is_bytes() && pointee.size > 0) else {
        return own;
    };
    let is_struct = |of: &LaunchType| !of.innermost().is_number();
    match (own, pointee.layout()) {
        (Some(own), Some(kernels)) if own.size == kernels.size => {
            Some(ElementLayout { padding: own.padding.union(&kernels.padding), ..own })
        }
        (_, kernels) if is_struct(pointee) && !is_struct(element) => kernels,
        (None, kernels) => kernels.filter(|_| is_struct(pointee)),
        (own, _) => own,
    }
}

#[cfg(test)]
mod tests {
    use super::super::Member;
    use super::*;

    /// `f32`, `f32*`, `f32[4]`, `?12` for 12 opaque bytes, or `a:u8 b:f32` for a struct as C lays it out.
    fn parse(text: &str) -> LaunchType {
        let new = |size, form| LaunchType::new(text, size, form);
        if let Some(pointee) = text.strip_suffix('*') {
            return new(8, Form::Pointer(Some(Box::new(parse(pointee)))));
        } else if text.contains(':') {
            let (mut end, mut widest) = (0u64, 1);
            let members = text.split(' ').map(|member| {
                let (name, of) = member.split_once(':').map(|(a, b)| (a.into(), parse(b))).unwrap();
                let offset = end.next_multiple_of(of.innermost().size);
                (end, widest) = (offset + of.size, widest.max(of.innermost().size));
                Member { name, offset, of }
            });
            let form = Form::Struct(members.collect());
            return new(end.next_multiple_of(widest), form);
        } else if let Some((element, count)) = text.trim_end_matches(']').split_once('[') {
            let element = parse(element);
            return new(element.size * count.parse::<u64>().unwrap(), Form::Array(element.into()));
        }
        let opaque = || new(text[1..].parse().unwrap(), Form::Opaque);
        LaunchType::number(text).unwrap_or_else(opaque)
    }

    /// After `declared`, `+` says that the kernel counts with the elements, `~` that it computes floats
    /// from them, and `=` that it only moves them.
    fn judge(passed: &str, bits: u128, declared: &str) -> String {
        let uses = [("+", Handling::Integers), ("~", Handling::Floats), ("=", Handling::Moved)];
        let used = uses.iter().find_map(|&(sign, how)| Some((declared.strip_suffix(sign)?, how)));
        let (declared, handling) = used.unwrap_or((declared, Handling::Unknown));
        let passed = parse(passed);
        let given =
            passed.pointee().map_or(Given::Value(&passed, bits), |it| Given::Buffer(Some(it)));
        misfit(given, &parse(declared), handling)
            .map_or("fits".into(), |misfit| format!("{misfit:?}"))
    }

    fn assert_all(expected: &str, pairs: &str) {
        for (passed, declared) in pairs.split(", ").map(|pair| pair.split_once(" for ").unwrap()) {
            let verdict = judge(passed, 0, declared);
            assert!(verdict.starts_with(expected), "{passed} for {declared}: {verdict}");
        }
    }

    #[test]
    fn what_correct_code_passes_fits() {
        for pairs in [
            "u32 for int, usize for unsigned long, u8 for bool, bool for u8, usize for float*",
            "u16 for __half, f16 for u16, f16 for bits:u16, u32 for __half[2], f32[2] for x:f32 y:f32",
            "?12 for a:u8 b:u32 c:u16, a:u64[4] for a:u32[8], a:u8 b:f64 for a:u8 _pad:u8[7] b:f64",
            "u8* for float*, u8* for a:f32 b:i8[4]*, f32* for u8*, f32* for ?0*, u32* for int*",
            "f32* for f32[4]*, f32* for u32[4]*, f16* for f32[4]*, f16* for u32*, u32* for f16[2]*",
            "f64* for u64*, f32* for u32*",
            "f32[3]* for float*, re:f32 im:f32* for f32[2]*, a:u64[4]* for u32*, ?16* for float*",
            "f32* for u64, f32* for p:u64, u64* for float**, a:u32* for c:u32[4]*, u16* for __half*",
        ] {
            assert_all("fits", pairs);
        }
    }

    #[test]
    fn each_misfit_is_told_apart() {
        assert_all("Size", "f64 for float, i32 for long, f32 for double, ?8 for a:u8 b:u32 c:u16");
        assert_all("Representation", "i32 for float, f32 for int, bf16 for __half, f64 for u64");
        assert_all("ScalarForBuffer", "f32 for float*, f64 for double*, i32 for int*");
        assert_all(
            "BufferForScalar",
            "f32* for float, i32* for int, f64* for double, u8* for long",
        );
        assert_all("Element", "f64* for float*, i32* for float*, u32* for u64*, bf16* for __half*");
        assert_all(
            "Element",
            "f32* for __half*, f16* for float*, f64* for f32[4]*, i32* for bool*",
        );
        assert_all("Element", "a:f32 b:f32 c:f32* for a:f32 b:f32 c:f32 d:u32*");
        assert_all(
            "Element",
            "a:f32 b:f32* for a:f64 b:f64*, f32* for int*, f64[2]* for f32[2]*, f32[3]* for f32[4]*",
        );
        assert_all("Field {", "a:f32 n:i32 for n:i32 a:f32, a:u32 b:u8 for b:u8 a:u32");
        assert_all("Field {", "a:f64 n:u32* for a:f64 n:u64*, a:f64 n:u32 for a:f64 n:u32 m:u32");
        assert_all("FieldOrder", "rows:u32 columns:u32 for columns:u32 rows:u32");
    }

    #[test]
    fn what_the_kernel_does_with_the_elements_decides_the_doubtful_cases() {
        assert_all(
            "fits",
            "i32* for f32[4]*=, f32* for u32*=, u64[4]* for u32*+, f16* for f32[4]*~",
        );
        assert_all("Element", "f32* for u32*+, f32* for i32[2]*+, i64[2]* for int*+");
        assert_all(
            "Element",
            "re:f64 im:f64* for f32[2]*~, i32[3]* for float*~, id:i32* for float*",
        );
        assert_all("Element", "f32* for bits:u16*, f64* for x:f32 y:f32 z:f32 n:i32*~");
        assert_all("BufferForScalar", "f32* for n:i32 a:f32");
    }

    #[test]
    fn a_wider_integer_is_judged_by_its_value() {
        let is_kept = |passed, bits, declared| judge(passed, bits, declared).contains("true");
        assert!(is_kept("usize", 20, "int") && is_kept("i64", u64::MAX.into(), "int"));
        assert!(is_kept("u64", u32::MAX.into(), "u32") && is_kept("i32", 1, "bool"));
        assert!(!is_kept("usize", u64::MAX.into(), "int") && !is_kept("usize", 1 << 31, "int"));
        assert!(!is_kept("i32", 256, "bool") && !is_kept("i64", 1 << 63, "int"));
        assert_eq!(judge("usize", 32, "float*"), "ScalarForBuffer");
    }

    #[test]
    fn padding_is_what_either_side_says() {
        let padding = |element, pointee| {
            let layout = element_layout(&parse(element), Some(&parse(pointee)));
            layout.map(|layout| (layout.size, layout.padding.total()))
        };
        assert_eq!(padding("f32", "float"), Some((4, 0)));
        assert_eq!(padding("a:u8 gap:u8[7] b:f64", "a:u8 b:f64"), Some((16, 7)));
        assert_eq!(padding("u64", "a:u8 b:f64"), Some((16, 7)));
        assert_eq!(padding("?16", "a:u8 b:f64"), Some((16, 7)));
        assert_eq!([padding("u8", "float"), padding("?16", "float")], [None, None]);
    }
}
