//! Reads `allow(..)`, `expect(..)` and `timeout = ".."`, with each error at the argument at fault.

use std::time::Duration;

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitStr, Result, Token, parenthesized, token};

/// `gpusan_core::Kind` as the attribute spells it. Depending on that crate would compile it twice
/// for every user, so a test keeps this list in step.
const KINDS: &[&str] = &[
    "out_of_bounds",
    "use_after_free",
    "misaligned",
    "invalid_address",
    "stack_overflow",
    "argument_mismatch",
    "invalid_free",
    "leak",
    "uninitialized_read",
    "nan",
    "data_race",
    "stream_race",
    "host_race",
    "barrier_divergence",
    "invalid_warp_sync",
    "deadlock",
    "device_assert",
    "api_error",
    "unchecked",
];

const ARGUMENTS: &[&str] = &["allow", "expect", "timeout"];

/// Kinds are held by their names in reports, such as `out-of-bounds`.
#[derive(Debug, Default, PartialEq)]
pub struct AttributeArguments {
    pub allow: Vec<String>,
    pub expect: Vec<String>,
    pub timeout: Option<Duration>,
}

impl Parse for AttributeArguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut arguments = AttributeArguments::default();
        while !input.is_empty() {
            let name = Ident::parse_any(input).map_err(|error| {
                Error::new(error.span(), format!("expected {}", list(ARGUMENTS)))
            })?;
            match name.to_string().as_str() {
                "allow" => read_kinds(&name, input, &mut arguments.allow, &arguments.expect)?,
                "expect" => read_kinds(&name, input, &mut arguments.expect, &arguments.allow)?,
                "timeout" if arguments.timeout.is_some() => {
                    return Err(Error::new(name.span(), "`timeout` is given twice"));
                }
                "timeout" => arguments.timeout = Some(read_timeout(&name, input)?),
                kind if KINDS.contains(&kind) => {
                    let message =
                        format!("`{kind}` is a kind; write `allow({kind})` or `expect({kind})`");
                    return Err(Error::new(name.span(), message));
                }
                other => {
                    return Err(Error::new(name.span(), unknown("argument", other, ARGUMENTS)));
                }
            }
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(arguments)
    }
}

fn read_kinds(
    argument: &Ident,
    input: ParseStream,
    kinds: &mut Vec<String>,
    other_kinds: &[String],
) -> Result<()> {
    let usage = |span: Span| Error::new(span, format!("expected kinds, as in `{argument}(leak)`"));
    if !input.peek(token::Paren) {
        return Err(usage(argument.span()));
    }
    let content;
    parenthesized!(content in input);
    if content.is_empty() {
        return Err(usage(argument.span()));
    }
    while !content.is_empty() {
        // Taken whole, so that `out-of-bounds` and "leak" get a suggestion and not a syntax error.
        let mut written = TokenStream::new();
        while !content.is_empty() && !content.peek(Token![,]) {
            written.extend([content.parse::<TokenTree>()?]);
        }
        if written.is_empty() {
            return Err(usage(content.span()));
        }
        let text = written.to_string().replace(' ', "");
        if !KINDS.contains(&text.as_str()) {
            return Err(Error::new_spanned(written, unknown("kind", &text, KINDS)));
        }
        let name = text.replace('_', "-");
        if other_kinds.contains(&name) {
            let message = format!("`{text}` is both allowed and expected; keep one");
            return Err(Error::new_spanned(written, message));
        }
        if !kinds.contains(&name) {
            kinds.push(name);
        }
        content.parse::<Option<Token![,]>>()?;
    }
    Ok(())
}

fn read_timeout(argument: &Ident, input: ParseStream) -> Result<Duration> {
    let usage = |span: Span| {
        Error::new(
            span,
            "expected a time above zero in `ms`, `s`, `m` or `h`, as in `timeout = \"30s\"`",
        )
    };
    input.parse::<Token![=]>().map_err(|_| usage(argument.span()))?;
    let text = input.parse::<LitStr>().map_err(|error| usage(error.span()))?;
    parse_duration(&text.value()).ok_or_else(|| usage(text.span()))
}

fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit_millis = match unit.trim_start() {
        "ms" => 1.0,
        "s" => 1e3,
        "m" | "min" => 60e3,
        "h" => 3600e3,
        _ => return None,
    };
    let millis = (number.parse::<f64>().ok()? * unit_millis).round() as u64;
    (millis > 0).then(|| Duration::from_millis(millis))
}

fn unknown(what: &str, written: &str, known: &[&str]) -> String {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let wanted = letters(written);
    let nearest = known
        .iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&wanted, &letters(name)), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness >= 0.5 => {
            format!("unknown {what} `{written}`; did you mean `{name}`?")
        }
        _ => format!("unknown {what} `{written}`; expected {}", list(known)),
    }
}

fn list(names: &[&str]) -> String {
    format!("one of `{}`", names.join("`, `"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(arguments: &str) -> String {
        syn::parse_str::<AttributeArguments>(arguments).unwrap_err().to_string()
    }

    #[test]
    fn kinds_are_those_of_the_core() {
        let core = gpusan_core::Kind::ALL.iter().map(|kind| kind.name().replace('-', "_"));
        assert_eq!(core.collect::<Vec<_>>(), KINDS);
    }

    #[test]
    fn reads_every_argument() {
        let text = r#"allow(leak, api_error,), timeout = "1.5s", expect(data_race), allow(leak),"#;
        let expected = AttributeArguments {
            allow: vec!["leak".into(), "api-error".into()],
            expect: vec!["data-race".into()],
            timeout: Some(Duration::from_millis(1500)),
        };
        assert_eq!(syn::parse_str::<AttributeArguments>(text).unwrap(), expected);
    }

    #[test]
    fn suggests_the_nearest_name() {
        for written in ["out_of_bound", "out-of-bounds", "OutOfBounds", "\"out-of-bounds\""] {
            let message = format!("unknown kind `{written}`; did you mean `out_of_bounds`?");
            assert_eq!(error(&format!("expect({written})")), message);
        }
        assert_eq!(error("alow(leak)"), "unknown argument `alow`; did you mean `allow`?");
        assert!(error("allow(xyzzy)").contains("expected one of `out_of_bounds`, "));
    }

    #[test]
    fn refuses_what_is_malformed_or_contradictory() {
        for text in ["allow", "allow()", "allow = \"leak\"", "allow(leak,,)"] {
            assert_eq!(error(text), "expected kinds, as in `allow(leak)`", "{text}");
        }
        assert!(error("leak").contains("write `allow(leak)`"));
        assert!(error("allow(leak), expect(leak)").contains("both allowed and expected"));
        assert!(error(r#"timeout = "1s", timeout = "2s""#).contains("twice"));
        assert!(error("timeout = 30").contains("\"30s\""));
    }

    #[test]
    fn durations_need_a_unit_and_a_length() {
        assert_eq!(parse_duration("250ms"), Some(Duration::from_millis(250)));
        assert_eq!(parse_duration("2 m"), Some(Duration::from_secs(120)));
        assert_eq!(parse_duration("1h"), Some(Duration::from_secs(3600)));
        for text in ["", "30", "s", "0s", "-1s", "1..2s", "3 days", "1é"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
