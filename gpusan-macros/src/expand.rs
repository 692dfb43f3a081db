//! Puts one statement in front of the test's body.
//!
//! The body stays in its own function, with its own spans, so findings, panics and insta's snapshot
//! names read as they would without the attribute, and an `async` body needs no special case.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Error, Expr, ExprLit, ItemFn, Lit, LitStr, Meta, Result, parse_quote};

use crate::arguments::AttributeArguments;

/// Attributes that neither register a test nor rewrite one.
const INERT: &[&str] = &["allow", "cfg", "deny", "doc", "expect", "ignore", "should_panic", "warn"];

/// `registered` says that a `#[test]` above the attribute has already been expanded.
pub fn test(arguments: TokenStream, item: TokenStream, registered: bool) -> TokenStream {
    // The item stays beside an error, so that editors still analyse it.
    try_test(arguments, item.clone(), registered).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_test(arguments: TokenStream, item: TokenStream, registered: bool) -> Result<TokenStream> {
    let AttributeArguments { allow, expect, timeout } = syn::parse2(arguments)?;
    let mut function: ItemFn = syn::parse2(item)
        .map_err(|error| Error::new(error.span(), "`#[gpusan::test]` goes on a function"))?;
    if !registered && needs_builtin_test(&function)? {
        function.attrs.push(parse_quote!(#[::core::prelude::v1::test]));
    }

    let name = function.sig.ident.to_string();
    let is_test = function.sig.inputs.is_empty() && function.sig.generics.params.is_empty();
    let timeout_millis = option(timeout.map(|timeout| timeout.as_millis() as u64));
    let should_panic = option(function.attrs.iter().find_map(expected_panic));
    let prologue = parse_quote! {
        if let ::core::ops::ControlFlow::Break(outcome) = (::gpusan::__private::Test {
            path: ::core::concat!(::core::module_path!(), "::", #name),
            is_test: #is_test,
            allow: &[#(#allow),*],
            expect: &[#(#expect),*],
            timeout_millis: #timeout_millis,
            should_panic: #should_panic,
        }).enter() {
            return outcome;
        }
    };
    function.block.stmts.insert(0, prologue);
    Ok(function.into_token_stream())
}

/// Whether it falls to us to register the test, because no attribute below ours will.
fn needs_builtin_test(function: &ItemFn) -> Result<bool> {
    let names = function.attrs.iter().filter_map(|attribute| attribute.path().segments.last());
    let macros: Vec<_> =
        names.map(|name| &name.ident).filter(|name| !INERT.iter().any(|i| *name == i)).collect();
    let signature = &function.sig;
    if macros.is_empty() && signature.asyncness.is_some() {
        let message = "an async test also needs its runtime's attribute, such as `#[tokio::test]`";
        return Err(Error::new_spanned(signature.asyncness, message));
    }
    if macros.is_empty() && !signature.inputs.is_empty() {
        let message =
            "a test takes no arguments, unless an attribute such as `#[rstest]` gives them";
        return Err(Error::new_spanned(&signature.inputs, message));
    }
    Ok(signature.inputs.is_empty() && !macros.iter().any(|name| *name == "test"))
}

/// The text that a `#[should_panic]` looks for, which is empty if any panic will do.
fn expected_panic(attribute: &Attribute) -> Option<String> {
    if !attribute.path().is_ident("should_panic") {
        return None;
    }
    let mut text = String::new();
    if let Meta::NameValue(pair) = &attribute.meta
        && let Expr::Lit(ExprLit { lit: Lit::Str(literal), .. }) = &pair.value
    {
        text = literal.value();
    }
    // Fails for the bare form, and for malformed ones, which the compiler reports itself.
    let _ = attribute.parse_nested_meta(|expected| {
        text = expected.value()?.parse::<LitStr>()?.value();
        Ok(())
    });
    Some(text)
}

fn option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
