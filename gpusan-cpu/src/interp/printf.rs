//! Formats a kernel's `printf`. As on a card, the host's C library converts each number.

use std::ffi::{CString, c_int};

/// Wider fields and longer precisions are cut to this.
const WIDEST_FIELD: i32 = 4096;

pub trait PrintfArguments {
    /// The next argument, which has this many bytes.
    fn next(&mut self, size: u8) -> u64;

    /// The string at a device address.
    fn string(&mut self, address: u64, longest: usize) -> Vec<u8>;
}

fn take_while<'a>(text: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, rest) = text.split_at(text.iter().take_while(|byte| belongs(byte)).count());
    *text = rest;
    taken
}

fn number(text: &mut &[u8], arguments: &mut impl PrintfArguments) -> i32 {
    let value = match text.strip_prefix(b"*") {
        Some(rest) => {
            *text = rest;
            arguments.next(4) as i32
        }
        None => take_while(text, u8::is_ascii_digit)
            .iter()
            .fold(0, |n: i32, digit| n.saturating_mul(10).saturating_add(i32::from(digit - b'0'))),
    };
    value.clamp(-WIDEST_FIELD, WIDEST_FIELD)
}

/// The text, and the number of arguments that it converted.
pub fn format(mut rest: &[u8], arguments: &mut impl PrintfArguments) -> (Vec<u8>, u64) {
    let (mut text, mut converted) = (Vec::new(), 0);
    loop {
        text.extend(take_while(&mut rest, |&byte| byte != b'%'));
        let directive = rest;
        let Some(after_percent) = rest.get(1..) else { return (text, converted) };
        rest = after_percent;
        let flags = String::from_utf8_lossy(take_while(&mut rest, |byte| b"-+ #0".contains(byte)))
            .into_owned();
        let width = number(&mut rest, arguments);
        let precision = rest.strip_prefix(b".").map_or(-1, |after_dot| {
            rest = after_dot;
            number(&mut rest, arguments)
        });
        let length = take_while(&mut rest, |byte| b"hlzjtL".contains(byte));
        let conversion = rest.split_off_first().copied().unwrap_or(0);
        let field = PrintfField { flags, width, precision, conversion: char::from(conversion) };
        let is_long = length.iter().any(|&byte| byte != b'h');
        match conversion {
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => {
                let unused = if is_long { 0 } else { 64 - (32 >> length.len().min(2)) };
                let bits = arguments.next(if is_long { 8 } else { 4 }) << unused;
                let is_signed = matches!(conversion, b'd' | b'i');
                text.extend(field.convert(Number::Integer(if is_signed {
                    bits as i64 >> unused
                } else {
                    (bits >> unused) as i64
                })));
            }
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => {
                text.extend(field.convert(Number::Float(f64::from_bits(arguments.next(8)))));
            }
            b'c' => text.extend(field.pad(vec![arguments.next(4) as u8])),
            b'p' => text.extend(field.pad(match arguments.next(8) {
                0 => b"(nil)".to_vec(),
                address => format!("{address:#x}").into_bytes(),
            })),
            b's' => text.extend(field.pad(match arguments.next(8) {
                0 => b"(null)".to_vec(),
                address => {
                    arguments.string(address, usize::try_from(precision).unwrap_or(usize::MAX))
                }
            })),
            _ => {
                text.extend(if conversion == b'%' {
                    b"%"
                } else {
                    &directive[..directive.len() - rest.len()]
                });
                continue;
            }
        }
        converted += 1;
    }
}

enum Number {
    Integer(i64),
    Float(f64),
}

struct PrintfField {
    flags: String,
    width: c_int,
    /// Negative for none.
    precision: c_int,
    conversion: char,
}

impl PrintfField {
    fn pad(&self, text: Vec<u8>) -> Vec<u8> {
        let spaces = vec![b' '; (self.width.unsigned_abs() as usize).saturating_sub(text.len())];
        if self.width < 0 || self.flags.contains('-') { [text, spaces] } else { [spaces, text] }
            .concat()
    }

    fn convert(&self, number: Number) -> Vec<u8> {
        let length = if matches!(number, Number::Integer(_)) { "ll" } else { "" };
        let directive = CString::new(format!("%{}*.*{length}{}", self.flags, self.conversion))
            .unwrap_or_default();
        let mut text = vec![0u8; 2 * WIDEST_FIELD as usize];
        let (to, room, directive) = (text.as_mut_ptr().cast(), text.len(), directive.as_ptr());
        // SAFETY: the directive holds only flags, two stars and a conversion that matches the
        // number's type, and `snprintf` writes at most `room` bytes.
        let written = unsafe {
            match number {
                Number::Integer(value) => {
                    libc::snprintf(to, room, directive, self.width, self.precision, value)
                }
                Number::Float(value) => {
                    libc::snprintf(to, room, directive, self.width, self.precision, value)
                }
            }
        };
        text.truncate(usize::try_from(written).unwrap_or(0).min(room - 1));
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl PrintfArguments for std::vec::IntoIter<u64> {
        fn next(&mut self, _size: u8) -> u64 {
            Iterator::next(self).unwrap()
        }

        fn string(&mut self, _address: u64, longest: usize) -> Vec<u8> {
            b"kernel".iter().copied().take(longest).collect()
        }
    }

    #[test]
    fn converts_as_c_does() {
        let arguments = vec![0xffff_fffe, 0x1ff, 1 << 40, 6, 1.5f64.to_bits(), 8, 0, 65];
        let (text, converted) =
            format(b"%+d %hhx %llu [%*.2f] [%-5.3s] %s %c 100%% %n %", &mut arguments.into_iter());
        assert_eq!(
            String::from_utf8(text).unwrap(),
            "-2 ff 1099511627776 [  1.50] [ker  ] (null) A 100% %n %"
        );
        assert_eq!(converted, 7);
    }
}
