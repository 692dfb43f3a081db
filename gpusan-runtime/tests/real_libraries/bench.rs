//! Performs a case: calls as [`Script`] reads them, with `;` between them, and these steps.
//!
//! | Step | Does |
//! |---|---|
//! | `fill a f32` | Fills the start of a buffer with small whole numbers, whose sums are exact |
//! | `put a f32 COUNT 1,2` | Fills that many elements with these numbers, over and over |
//! | `digest a f32 [COUNT]` | Answers with a hash of the elements |
//! | `show a f32 0,5` | Answers with these elements |
//! | `near a f32 0,5` | The same, for results whose last digits are not defined |

use std::collections::HashMap;
use std::ffi::c_void;

use half::{bf16, f16};

use crate::support::Script;

/// The answer of a case after which the context has failed.
pub const FAULT: &str = "fault";

const BUFFER_BYTES: usize = 4 << 20;
const FILLED_BYTES: usize = 32 << 10;
/// From one matrix of the lists `as`, `bs` and `cs` to the next.
const LISTED_BYTES: usize = 8 << 10;

pub fn bytes_of(element: &str) -> usize {
    match element {
        "i8" | "e4m3" | "e5m2" => 1,
        "f16" | "bf16" => 2,
        "f32" | "i32" => 4,
        _ => 8,
    }
}

fn decode(element: &str, bytes: &[u8]) -> f64 {
    let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
    match element {
        "i8" => (bits as i8).into(),
        "i32" => (bits as i32).into(),
        "e4m3" if bits & 0x7f == 0x7f => f64::NAN,
        "e4m3" => f16::from_bits(((bits & 0x80) << 8 | (bits & 0x7f) << 7) as u16).to_f64() * 256.0,
        "e5m2" => f16::from_bits((bits << 8) as u16).into(),
        "f16" => f16::from_bits(bits as u16).into(),
        "bf16" => bf16::from_bits(bits as u16).into(),
        "f32" => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

fn encode(element: &str, value: f64) -> Vec<u8> {
    match element {
        "i8" => (value as i8).to_le_bytes().into(),
        "i32" => (value as i32).to_le_bytes().into(),
        "e4m3" | "e5m2" => Vec::from_iter((0..=255).find(|it| decode(element, &[*it]) == value)),
        "f16" => f16::from_f64(value).to_le_bytes().into(),
        "bf16" => bf16::from_f64(value).to_le_bytes().into(),
        "f32" => (value as f32).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

/// Holds the buffers `a` to `e`, `work` and `host`, the stream `s`, and the handles `h` and `lt`.
/// `two.f32` is a number on the host, and `device.two.f32` its copy.
pub struct Bench {
    script: Script,
    has_device: bool,
    patterns: HashMap<String, Vec<u8>>,
}

impl Bench {
    pub fn new(find: fn(&str) -> Option<*const c_void>) -> Self {
        let mut script = Script::new(find);
        script.set("host", vec![0u64; BUFFER_BYTES / 8].leak().as_mut_ptr() as u64);
        if find("cuInit").is_none() {
            return Self { script, has_device: false, patterns: HashMap::new() };
        }
        script.run("cuInit 0\ncuDevicePrimaryCtxRetain &ctx 0\ncuCtxSetCurrent ctx");
        script.run("cuStreamCreate &s 0\ncuMemAlloc_v2 &numbers 4096");
        script.run("cublasCreate_v2 &h\ncublasLtCreate &lt");
        for name in ["a", "b", "c", "d", "e", "work"] {
            script.run(&format!(
                "cuMemAlloc_v2 &{name} {BUFFER_BYTES}
                cuMemsetD8_v2 {name} 0 {BUFFER_BYTES}
                cuMemAlloc_v2 &{name}s 24
                cuMemcpyHtoD_v2 {name}s [{name},{name}+{LISTED_BYTES},{name}+{LISTED_BYTES}+{LISTED_BYTES}] 24"
            ));
        }
        let mut place = script.value("numbers");
        for element in ["f16", "bf16", "f32", "f64", "i32", "i8"] {
            for (name, value) in [("zero", 0.0), ("half", 0.5), ("one", 1.0), ("two", 2.0)] {
                let mut bytes = encode(element, value);
                bytes.resize(16, 0);
                script.set(&format!("{name}.{element}"), bytes.leak().as_ptr() as u64);
                script.set(&format!("device.{name}.{element}"), place);
                script.run(&format!("cuMemcpyHtoD_v2 {place} {name}.{element} 16"));
                place += 16;
            }
        }
        Self { script, has_device: true, patterns: HashMap::new() }
    }

    pub fn perform(&mut self, case: &str) -> String {
        if self.has_device {
            self.script
                .run("cublasSetPointerMode_v2 h 0\ncublasSetMathMode h 0\ncublasSetStream_v2 h 0");
            // NVIDIA's gives the status of the last copy that failed, once.
            self.script.call("cublasSetMatrixAsync 1 1 1 host 1 work 1 0");
        }
        let mut answers = Vec::new();
        for step in case.split("; ") {
            answers.extend(self.step(step));
            if self.has_device
                && step.starts_with("cu")
                && self.script.call("cuCtxSynchronize")[0] != 0
            {
                return FAULT.into();
            }
        }
        answers.join(" ")
    }

    fn step(&mut self, step: &str) -> Vec<String> {
        let numbers =
            |list: &str| Vec::from_iter(list.split(',').map(|it| it.parse::<f64>().unwrap()));
        match *step.split(' ').collect::<Vec<_>>() {
            ["fill", buffer, element] => {
                let pattern = self.patterns.entry(step.into()).or_insert_with(|| {
                    let values = [-2.0, -1.0, 1.0, 2.0, 3.0].map(|value| encode(element, value));
                    let mut dice = crate::dice::Dice::new(buffer);
                    let count = FILLED_BYTES / bytes_of(element);
                    (0..count).flat_map(|_| &values[dice.below(5)]).copied().collect()
                });
                let pattern = pattern.clone();
                self.write(buffer, &pattern)
            }
            ["put", buffer, element, count, values] => {
                let once =
                    Vec::from_iter(numbers(values).into_iter().flat_map(|it| encode(element, it)));
                let length = count.parse::<usize>().unwrap() * bytes_of(element);
                self.write(buffer, &once.repeat(length.div_ceil(once.len()))[..length])
            }
            ["digest", buffer, element, ref count @ ..] => {
                let count = count
                    .first()
                    .map_or(FILLED_BYTES / bytes_of(element), |it| it.parse().unwrap());
                // Adding zero gives every zero one sign.
                let bits =
                    self.read(buffer, element, count).into_iter().map(|it| (it + 0.0).to_bits());
                vec![format!(
                    "#{:08x}",
                    bits.fold(0, |hash, bits| crate::dice::mix(hash ^ bits)) as u32
                )]
            }
            [verb @ ("show" | "near"), buffer, element, places] => {
                let mark = if verb == "near" { '~' } else { '=' };
                let at = |place: f64| {
                    let start = format!("{buffer}+{}", place as usize * bytes_of(element));
                    format!("{mark}{:?}", self.read(&start, element, 1)[0] + 0.0)
                };
                numbers(places).into_iter().map(at).collect()
            }
            _ => self.script.call(step).iter().map(u64::to_string).collect(),
        }
    }

    fn copy(&mut self, to: &str, from: &str, length: usize) {
        if self.has_device {
            return self.script.run(&format!("cuMemcpy {to} {from} {length}"));
        }
        let (to, from) = (self.script.value(to) as *mut u8, self.script.value(from) as *const u8);
        // SAFETY: with no device, cases name only `host`, and stay within it.
        unsafe { to.copy_from(from, length) };
    }

    fn write(&mut self, buffer: &str, bytes: &[u8]) -> Vec<String> {
        self.copy(buffer, &(bytes.as_ptr() as u64).to_string(), bytes.len());
        Vec::new()
    }

    fn read(&mut self, buffer: &str, element: &str, count: usize) -> Vec<f64> {
        let mut bytes = vec![0u8; count * bytes_of(element)];
        self.copy(&(bytes.as_mut_ptr() as u64).to_string(), buffer, bytes.len());
        bytes.chunks(bytes_of(element)).map(|bytes| decode(element, bytes)).collect()
    }
}
