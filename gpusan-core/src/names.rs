//! Compilers' names for functions and variables, as people write them.

use std::borrow::Cow;

/// The whole name, with parameters and generic arguments.
pub fn demangled(mangled: &str) -> Cow<'_, str> {
    // The C++ demangler would take a plain `f` for the type `float`.
    if !mangled.starts_with("_Z") && !mangled.starts_with("_R") {
        return mangled.into();
    }
    let rust = rustc_demangle::try_demangle(mangled).ok().map(|name| format!("{name:#}"));
    let cpp = || cpp_demangle::Symbol::new(mangled).ok()?.demangle().ok();
    rust.or_else(cpp).map_or(mangled.into(), Cow::Owned)
}

/// The path to a function, without return type, parameters or generic arguments.
pub fn function(mangled: &str) -> String {
    let name = demangled(mangled);
    let (mut bare, mut depth) = (String::new(), 0usize);
    // In `<Type as Trait>::method`, the type is the interesting part.
    let qualified = name.strip_prefix('<').and_then(|rest| {
        let owner = rest.trim_start_matches('&').trim_start_matches("mut ");
        let owner = owner.split([' ', '<', '>']).next()?;
        // For a function pointer or a primitive, the trait is.
        let owner = if owner.contains("::") && !owner.contains('(') {
            owner
        } else {
            rest.split_once(" as ")?.1.split(['<', '>']).next()?
        };
        Some(format!("{owner}::{}", rest.rsplit_once(">::")?.1))
    });
    for character in qualified.as_deref().unwrap_or(&name).chars() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 => bare.push(character),
            _ => {}
        }
    }
    let path = bare.split(' ').rfind(|word| !matches!(*word, "" | "const")).unwrap_or(mangled);
    let is_named = |segment: &&str| !segment.is_empty() && !segment.starts_with('{');
    path.split("::").filter(is_named).collect::<Vec<_>>().join("::")
}

/// The same with a C++ template's arguments, as in `ops::count<float>`.
pub fn instance(mangled: &str) -> String {
    let (name, path) = (demangled(mangled), function(mangled));
    let whole = name.find(&format!("{path}<")).map(|start| &name[start..]);
    let arguments_end = whole.and_then(|whole| Some(&whole[..=whole.rfind(">(")?]));
    arguments_end.map_or(path.clone(), str::to_owned)
}

/// A variable's own name, without the function or namespace that holds it.
pub fn variable(mangled: &str) -> String {
    let path = function(mangled);
    path.rsplit("::").next().unwrap_or(&path).to_owned()
}

/// The crate that defines a Rust function.
pub fn crate_of(mangled: &str) -> Option<String> {
    let is_rust =
        mangled.starts_with("_R") || mangled.starts_with("_ZN") && mangled.contains("17h");
    let path = is_rust.then(|| function(mangled))?;
    Some(path.split_once("::")?.0.to_owned())
}

/// A CUDA function as its manual names it: `cuMemAlloc` for `cuMemAlloc_v2`.
pub fn call(symbol: &str) -> &str {
    let name = symbol.trim_start_matches('_').trim_end_matches("_ptsz").trim_end_matches("_ptds");
    match name.rsplit_once("_v") {
        Some((bare, version)) if version.parse::<u32>().is_ok() => bare,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_lose_their_types() {
        assert_eq!(function("f"), "f");
        assert_eq!(function("_Z5scaleIfEvPT_i"), "scale");
        assert_eq!(function("_ZN12_GLOBAL__N_14fillEPi"), "fill");
        assert_eq!(function("_ZN3app4fill17h0123456789abcdefE"), "app::fill");
        assert_eq!(function("<app::Buffer<T> as core::ops::Drop>::drop"), "app::Buffer::drop");
        assert_eq!(function("<fn() -> a::B as core::FnOnce<()>>::call"), "core::FnOnce::call");
        assert_eq!(function("app::run::{{closure}}"), "app::run");
    }

    #[test]
    fn variables_crates_and_calls_have_short_names() {
        assert_eq!(variable("_ZZ6reducePfE4tile"), "tile");
        assert_eq!(crate_of("_ZN3app4fill17h0123456789abcdefE").as_deref(), Some("app"));
        assert_eq!(crate_of("_ZN2ns4fillEPi"), None);
        assert_eq!(call("cuMemcpyHtoDAsync_v2_ptsz"), "cuMemcpyHtoDAsync");
    }
}
