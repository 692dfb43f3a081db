//! Cases for loads, stores, atomics and the moves that pack. Each thread has a cell of its own.

use gpusan_ptx::instruction::Type::{self, *};

use crate::case::{Case, Judge, any, list, type_of};
use crate::inputs::Domain;
use crate::pattern::expand;

/// Memory in which a thread has 16 bytes.
struct Place {
    name: &'static str,
    /// The modifier of an access.
    space: &'static str,
    /// Points `%rd0` at the cell.
    setup: &'static str,
}

/// The cell is the last two of six output words.
const GLOBAL: Place = Place { name: "global", space: ".global", setup: "add.u64 %rd0, %out, 32;" };
const SHARED: Place = Place {
    name: "shared",
    space: ".shared",
    setup: "mov.u64 %rd0, tile; mad.wide.u32 %rd0, %lane, 16, %rd0;",
};
const LOCAL: Place = Place {
    name: "local",
    space: ".local",
    setup: ".local .align 16 .b8 cell[16]; mov.u64 %rd0, cell;",
};

impl Place {
    /// Runs `operation` on a cell that starts as the last two sources and ends as the last two
    /// results. In it, `SPACE` stands for the modifier, and `[%rd1]` is the cell.
    fn case(
        &self,
        is_generic: bool,
        form: &str,
        results: &[Type],
        sources: &[(Type, Domain)],
        operation: &str,
    ) -> Case {
        let Self { name, space, setup } = self;
        let start = list("%a", sources.len() - 2..sources.len());
        let end = list("%d", results.len()..results.len() + 2);
        let point = if is_generic { format!("cvta{space}") } else { "mov".to_owned() };
        let operation = operation.replace("SPACE", if is_generic { "" } else { space });
        let body = format!(
            "{setup} {point}.u64 %rd1, %rd0; st{space}.v2.b64 [%rd0], {{{start}}};\n{operation}\nld{space}.v2.b64 {{{end}}}, [%rd0];"
        );
        let name = format!("{form} {name}{}", if is_generic { " generic" } else { "" });
        let results = [results, &[B64; 2]].concat();
        Case {
            spare_words: 6usize.saturating_sub(results.len()),
            ..Case::new(&name, &results, sources, &body)
        }
    }
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for is_generic in [false, true] {
        for place in [GLOBAL, SHARED, LOCAL] {
            cases.extend(loads_and_stores(&place, is_generic));
        }
        for place in [GLOBAL, SHARED] {
            cases.extend(atomics(&place, is_generic));
        }
    }
    cases.extend(vector_atomics());
    cases.extend(copies());
    cases.extend(moves());
    cases
}

fn vector_length(form: &str) -> usize {
    [2, 4].into_iter().find(|length| form.contains(&format!("v{length}."))).unwrap_or(1)
}

fn operand(prefix: &str, count: usize) -> String {
    if count == 1 { format!("{prefix}0") } else { format!("{{{}}}", list(prefix, 0..count)) }
}

fn loads_and_stores(place: &Place, is_generic: bool) -> Vec<Case> {
    let mut cases = Vec::new();
    let noise = |ty| (ty, Domain::Noise);
    for form in expand("{{,v2.,v4.}{{u,s}{8,16,32},f32},{,v2.}{b64,f64}}") {
        let (ty, count) = (type_of(&form), vector_length(&form));
        let at = 16 - ty.bytes() as usize * count;
        let registers = [B32, B64].into_iter().filter(|register| {
            register.bits() == ty.bits()
                || (register.bits() > ty.bits()
                    && !ty.is_float()
                    && (count == 1 || *register == B32))
        });
        for register in registers {
            let name = |opcode| format!("{opcode}.{form} in {}", register.word());
            let load = format!("ldSPACE.{form} {}, [%rd1+{at}];", operand("%d", count));
            let store = format!("stSPACE.{form} [%rd1+{at}], {};", operand("%a", count));
            let stored = [vec![noise(register); count], vec![noise(B64); 2]].concat();
            cases.push(place.case(
                is_generic,
                &name("ld"),
                &vec![register; count],
                &[noise(B64); 2],
                &load,
            ));
            cases.push(place.case(is_generic, &name("st"), &[], &stored, &store));
        }
    }
    cases.into_iter().map(|case| Case { threads: 64, ..case }).collect()
}

fn atomics(place: &Place, is_generic: bool) -> Vec<Case> {
    let updates = "{and,or,xor}.{b32,b64},{inc,dec}.u32,{min,max}.{u,s}{32,64},add.{u32,s32,u64,f32,f64,noftz.{f16,bf16}{,x2}}";
    let forms = expand(&format!(
        "{{{{atom,red}}.{{{updates}}},atom.{{exch.{{b32,b64}},cas.{{b16,b32,b64}}}}}}"
    ));
    let case = |form: &String| {
        let (opcode, update) = form.split_once('.').expect("a dotted form");
        let (ty, swaps) = (type_of(form), update.starts_with("cas"));
        let value = if swaps { Domain::Below(3) } else { Domain::Any(ty) };
        let (results, old): (&[_], _) = if opcode == "atom" { (&[ty], "%d0, ") } else { (&[], "") };
        let (sources, operands) = match swaps {
            true => (vec![(ty, value), any(ty), (B64, value), (B64, Domain::Below(1))], "%a0, %a1"),
            false => (vec![(ty, value), (B64, value), (B64, Domain::Below(1))], "%a0"),
        };
        let operation = format!("{opcode}SPACE.{update} {old}[%rd1], {operands};");
        let judge = if ty == F64 { Judge::ExactButForNans } else { Judge::Exact };
        Case { judge, ..place.case(is_generic, form, results, &sources, &operation) }
    };
    forms.iter().map(case).collect()
}

fn vector_atomics() -> Vec<Case> {
    let case = |update: &String| {
        let (ty, count) = (type_of(update), vector_length(update));
        let sources = [vec![any(ty); count], vec![(B64, Domain::Whole(ty)); 2]].concat();
        let operation = format!(
            "atomSPACE.{update} {}, [%rd1], {};",
            operand("%d", count),
            operand("%a", count)
        );
        GLOBAL.case(false, &format!("atom.{update}"), &vec![ty; count], &sources, &operation)
    };
    expand("{add.{v2,v4}.f32,{add,min,max}.noftz.{v2,v4}.{f16,bf16}{,x2}}")
        .iter()
        .map(case)
        .collect()
}

/// `cp.async` from the input record, reading all, some or none of the bytes.
fn copies() -> Vec<Case> {
    let case = |form: &String| {
        let (mnemonic, sizes) = form.split_once(' ').expect("a size");
        let operation =
            format!("{mnemonic}.shared.global [%rd1], [%in], {sizes}; cp.async.wait_all;");
        Case {
            threads: 64,
            ..SHARED.case(false, form, &[], &[(B64, Domain::Noise); 4], &operation)
        }
    };
    let forms = expand("cp.async.{ca {4,8,16},cg 16}");
    forms
        .iter()
        .flat_map(|form| ["", ", 0", ", 3"].map(|read| case(&format!("{form}{read}"))))
        .collect()
}

fn moves() -> Vec<Case> {
    let mut cases = Vec::new();
    for (whole, part) in [(B32, B16), (B64, B32), (B64, B16)] {
        let (word, count) = (whole.word(), (whole.bits() / part.bits()) as usize);
        let pack = format!("mov.{word} %d0, {};", operand("%a", count));
        let unpack = format!("mov.{word} {}, %a0;", operand("%d", count));
        cases.push(Case::new(
            &format!("mov.{word} from {count}"),
            &[whole],
            &vec![any(part); count],
            &pack,
        ));
        cases.push(Case::new(
            &format!("mov.{word} to {count}"),
            &vec![part; count],
            &[any(whole)],
            &unpack,
        ));
    }
    let swap = ".reg .b128 %q; mov.b128 %q, {%a0, %a1}; mov.b128 {%d1, %d0}, %q;";
    cases.push(Case::new("mov.b128", &[B64; 2], &[any(B64); 2], swap));
    // `cvt` alone may name registers that are wider than its types.
    for form in expand("cvt.{u,s}{8,16,32}.{u,s}{8,16,32}") {
        cases.push(Case::new(
            &format!("{form} in b64"),
            &[B64],
            &[any(B64)],
            &format!("{form} %d0, %a0;"),
        ));
    }
    cases
}
