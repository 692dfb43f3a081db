//! Cases for the exchanges among a warp's lanes.

use gpusan_ptx::instruction::Type::*;

use crate::case::{Case, any, type_of};
use crate::inputs::Domain;
use crate::pattern::expand;

/// Ways to set `%r1` to the mask of the lane's group.
const GROUPS: [(&str, &str); 2] =
    [("whole", "mov.b32 %r1, -1;"), ("quads", "and.b32 %r1, %lane, 28; shl.b32 %r1, 15, %r1;")];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for form in expand("shfl.sync.{up,down,bfly,idx}.b32") {
        let sources = [(B32, Domain::Noise), any(B32), (B32, Domain::Noise)];
        cases.push(Case::new(
            &form,
            &[B32, Pred],
            &sources,
            &format!("{form} %d0|%d1, %a0, %a1, %a2, -1;"),
        ));
    }
    for (group, mask) in GROUPS {
        let mut add = |form: &str, results: &[_], source, operands: &str| {
            let body = format!("{mask} {form} {operands}, %r1;");
            cases.push(Case::new(&format!("{form} {group}"), results, &[source], &body));
        };
        for form in expand("vote.sync.{all.pred,any.pred,uni.pred,ballot.b32}") {
            add(&form, &[type_of(&form)], any(Pred), "%d0, !%a0");
        }
        for form in expand("match.any.sync.{b32,b64}") {
            add(&form, &[B32], (type_of(&form), Domain::Below(5)), "%d0, %a0");
        }
        for form in expand("match.all.sync.{b32,b64}") {
            add(&form, &[B32, Pred], (type_of(&form), Domain::Below(2)), "%d0|%d1, %a0");
        }
        for form in expand("redux.sync.{{add,min,max}.{u32,s32},{and,or,xor}.b32}") {
            add(&form, &[B32], any(B32), "%d0, %a0");
        }
    }
    for form in expand("bar.red.{popc.u32,and.pred,or.pred}") {
        let body = format!(
            "setp.eq.u32 %p0, %a0, 0; {form} %d0, 0, {}%p0;",
            if form.contains("and") { "!" } else { "" }
        );
        cases.push(Case::new(&form, &[type_of(&form)], &[(B32, Domain::Below(40))], &body));
    }
    cases.push(Case::new("elect.sync", &[B32, Pred], &[any(B32)], "elect.sync %d0|%d1, -1;"));
    for form in expand("mov.u32 %d0, %{laneid,lanemask_{eq,le,lt,ge,gt}}") {
        cases.push(Case::new(&form, &[B32], &[any(B32)], &format!("{form};")));
    }
    cases
}
