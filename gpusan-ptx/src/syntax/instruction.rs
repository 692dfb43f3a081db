//! Instructions and their operands.

use std::borrow::Cow;

use crate::syntax::ir::{FunctionId, LabelId, LocationId, RegisterId, Symbol, VariableId};

/// An enum whose variants are spelt as words in PTX.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_word(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$variant),)* _ => None }
            }

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }
    };
}

/// The `'static` copy of a word that is among those listed, which needs no allocation.
macro_rules! known {
    ($word:expr; $($known:literal)*) => {
        match $word { $($known => Some($known),)* _ => None }
    };
}

pub(crate) use {keywords, known};

keywords! {
    Type {
        Pred = "pred", B8 = "b8", B16 = "b16", B32 = "b32", B64 = "b64", B128 = "b128",
        U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64",
        S8 = "s8", S16 = "s16", S32 = "s32", S64 = "s64", U16x2 = "u16x2", S16x2 = "s16x2",
        F16 = "f16", F16x2 = "f16x2", Bf16 = "bf16", Bf16x2 = "bf16x2", Tf32 = "tf32",
        F32 = "f32", F64 = "f64", E4m3 = "e4m3", E5m2 = "e5m2", E4m3x2 = "e4m3x2", E5m2x2 = "e5m2x2",
    }
}

impl Type {
    #[inline]
    pub fn bits(self) -> u32 {
        use Type::*;
        match self {
            Pred => 1,
            B8 | U8 | S8 | E4m3 | E5m2 => 8,
            B16 | U16 | S16 | F16 | Bf16 | E4m3x2 | E5m2x2 => 16,
            B32 | U32 | S32 | U16x2 | S16x2 | F16x2 | Bf16x2 | Tf32 | F32 => 32,
            B64 | U64 | S64 | F64 => 64,
            B128 => 128,
        }
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Type::S8 | Type::S16 | Type::S32 | Type::S64 | Type::S16x2)
    }

    /// Whether it is two values of 16 bits.
    pub fn is_packed(self) -> bool {
        matches!(self, Type::F16x2 | Type::Bf16x2 | Type::U16x2 | Type::S16x2)
    }

    pub fn is_float(self) -> bool {
        use Type::*;
        matches!(
            self,
            F16 | F16x2 | Bf16 | Bf16x2 | Tf32 | F32 | F64 | E4m3 | E5m2 | E4m3x2 | E5m2x2
        )
    }
}

keywords! {
    /// A state space. `.shared::cta` is `Shared`, and `.param::entry` and `.param::func` are `Param`.
    Space {
        Global = "global", Shared = "shared", SharedCluster = "shared::cluster", Local = "local",
        Const = "const", Param = "param",
    }
}

keywords! {
    /// The first word of an instruction; `cp.async` is `Cp` with the modifier `async`.
    Opcode {
        Abs = "abs", Activemask = "activemask", Add = "add", Addc = "addc", Alloca = "alloca", And = "and",
        Applypriority = "applypriority", Atom = "atom", Bar = "bar", Barrier = "barrier", Bfe = "bfe",
        Bfi = "bfi", Bfind = "bfind", Bmsk = "bmsk", Bra = "bra", Brev = "brev", Brkpt = "brkpt", Brx = "brx",
        Call = "call", Clz = "clz", Cnot = "cnot", Copysign = "copysign", Cos = "cos", Cp = "cp",
        Createpolicy = "createpolicy", Cvt = "cvt", Cvta = "cvta", Discard = "discard", Div = "div",
        Dp2a = "dp2a", Dp4a = "dp4a", Elect = "elect", Ex2 = "ex2", Exit = "exit", Fence = "fence", Fma = "fma",
        Fns = "fns", Griddepcontrol = "griddepcontrol", Isspacep = "isspacep", Ld = "ld", Ldmatrix = "ldmatrix",
        Ldu = "ldu", Lg2 = "lg2", Lop3 = "lop3", Mad = "mad", Mad24 = "mad24", Madc = "madc", Match = "match",
        Max = "max", Mbarrier = "mbarrier", Membar = "membar", Min = "min", Mma = "mma", Mov = "mov",
        Movmatrix = "movmatrix", Mul = "mul", Mul24 = "mul24", Nanosleep = "nanosleep", Neg = "neg", Not = "not",
        Or = "or", Pmevent = "pmevent", Popc = "popc", Prefetch = "prefetch", Prefetchu = "prefetchu",
        Prmt = "prmt", Rcp = "rcp", Red = "red", Redux = "redux", Rem = "rem", Ret = "ret", Rsqrt = "rsqrt",
        Sad = "sad", Selp = "selp", Set = "set", Setp = "setp", Shf = "shf", Shfl = "shfl", Shl = "shl",
        Shr = "shr", Sin = "sin", Slct = "slct", Sqrt = "sqrt", St = "st", Stackrestore = "stackrestore",
        Stacksave = "stacksave", Stmatrix = "stmatrix", Sub = "sub", Subc = "subc", Szext = "szext",
        Tanh = "tanh", Testp = "testp", Trap = "trap", Vote = "vote", Wmma = "wmma", Xor = "xor",
        Getctarank = "getctarank", Setmaxnreg = "setmaxnreg", Tensormap = "tensormap", Wgmma = "wgmma",
        Mapa = "mapa", Vabsdiff = "vabsdiff", Vabsdiff2 = "vabsdiff2", Vabsdiff4 = "vabsdiff4", Vadd = "vadd",
        Vadd2 = "vadd2", Vadd4 = "vadd4", Vavrg2 = "vavrg2", Vavrg4 = "vavrg4", Vmax = "vmax", Vmax2 = "vmax2",
        Vmax4 = "vmax4", Vmin = "vmin", Vmin2 = "vmin2", Vmin4 = "vmin4", Vset = "vset", Vset2 = "vset2",
        Vmad = "vmad", Vset4 = "vset4", Vshl = "vshl", Vshr = "vshr", Vsub = "vsub", Vsub2 = "vsub2", Vsub4 = "vsub4",
        Suld = "suld", Suq = "suq", Sured = "sured", Sust = "sust", Tex = "tex", Tld4 = "tld4", Txq = "txq",
        Other = "",
    }
}

/// A dotted word after the opcode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Modifier {
    Type(Type),
    Space(Space),
    /// `.v2`, `.v4` or `.v8`.
    Vector(u8),
    /// Any other word, without its dot. For [`Opcode::Other`] the first is the opcode itself.
    Word(Spelling),
}

/// A modifier's text. Other crates cannot read it: they ask [`Instruction::op`] what it means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spelling(pub(crate) Cow<'static, str>);

impl Modifier {
    pub(crate) fn from_word(word: &str) -> Self {
        match word {
            _ if let Some(ty) = Type::from_word(word) => Self::Type(ty),
            _ if let Some(space) = Space::from_word(word) => Self::Space(space),
            "shared::cta" => Self::Space(Space::Shared),
            "param::entry" | "param::func" => Self::Space(Space::Param),
            "v2" | "v4" | "v8" => Self::Vector(word.as_bytes()[1] - b'0'),
            _ => {
                let common = known!(word;
                    "lo" "hi" "wide" "cc" "rn" "rz" "rm" "rp" "rni" "rzi" "rmi" "rpi" "ftz" "sat" "approx"
                    "full" "eq" "ne" "lt" "le" "gt" "ge" "equ" "neu" "ltu" "leu" "gtu" "geu" "nan" "num"
                    "to" "uni" "nc" "ca" "cg" "volatile" "relaxed" "acquire" "release" "cta" "gpu" "sys"
                    "sync" "aligned" "warp" "bfly" "down" "up" "idx" "ballot" "any" "all" "add" "and" "or"
                    "min" "max" "cas" "exch" "l" "r" "wrap" "clamp" "async" "row" "col" "trans" "x2" "x4"
                    "m8n8" "m16n8k8" "m16n8k16"
                );
                Self::Word(Spelling(common.map_or_else(|| word.to_owned().into(), Cow::Borrowed)))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Register(RegisterId),
    /// `!p`
    Not(RegisterId),
    /// An integer, or the bits of one.
    Integer(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
    /// A special register without its `%`, such as `tid.x`.
    Special(Cow<'static, str>),
    /// The address of a variable or function, plus an offset.
    Symbol(Symbol, i64),
    Label(LabelId),
    /// `[base + offset]`
    Address(Address),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `(a, b)`, in a call.
    List(Vec<Operand>),
    /// `a|b`
    Pair(Box<[Operand; 2]>),
    /// `_`
    Sink,
    /// A form that the IR does not model (a texture's coordinates, a video selector), as text
    /// around the operands that it holds: `text[0] operands[0] text[1] ...`.
    Opaque {
        text: Vec<String>,
        operands: Vec<Operand>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Base,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Register(RegisterId),
    Variable(VariableId),
    /// The offset is the whole address.
    Absolute,
}

/// `@p` or `@!p`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: RegisterId,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: Opcode,
    /// In the order written.
    pub modifiers: Vec<Modifier>,
    /// In the order written.
    pub operands: Vec<Operand>,
    pub location: Option<LocationId>,
    pub ptx_line: u32,
    /// Free for a rewriter's own use. It is zero when parsed, and is never printed.
    pub mark: u8,
}

impl Instruction {
    /// An unguarded instruction at no location, from a mnemonic such as `ld.global.f32`.
    pub fn new(mnemonic: &str, operands: Vec<Operand>) -> Self {
        let mut words = mnemonic.split('.').peekable();
        let opcode = words.peek().copied().and_then(Opcode::from_word);
        let modifiers = words.skip(opcode.is_some().into()).map(Modifier::from_word).collect();
        let opcode = opcode.unwrap_or(Opcode::Other);
        Self { guard: None, opcode, modifiers, operands, location: None, ptx_line: 0, mark: 0 }
    }

    /// Puts a modifier before the others.
    pub fn add_modifier(&mut self, word: &str) {
        self.modifiers.insert(0, Modifier::from_word(word));
    }

    pub fn remove_modifier(&mut self, word: &str) {
        let unwanted = Modifier::from_word(word);
        self.modifiers.retain(|modifier| *modifier != unwanted);
    }

    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.modifiers.iter().filter_map(|modifier| match modifier {
            Modifier::Type(ty) => Some(*ty),
            _ => None,
        })
    }

    /// The first state space named; `None` for a generic access.
    pub fn space(&self) -> Option<Space> {
        self.modifiers.iter().find_map(|modifier| match modifier {
            Modifier::Space(space) => Some(*space),
            _ => None,
        })
    }

    /// The number of elements: 1 unless it has a vector modifier.
    pub fn vector_length(&self) -> u32 {
        let length = self.modifiers.iter().find_map(|modifier| match modifier {
            Modifier::Vector(length) => Some(u32::from(*length)),
            _ => None,
        });
        length.unwrap_or(1)
    }

    /// The opcode with its modifiers, such as `ld.global.v4.f32`.
    pub fn mnemonic(&self) -> String {
        // Hopper's own instructions know the block's shared memory only by its long name.
        let is_long = match self.opcode {
            Opcode::Cp => self.modifiers.contains(&Modifier::from_word("bulk")),
            opcode => matches!(opcode, Opcode::Fence | Opcode::Tensormap),
        };
        let modifiers = self.modifiers.iter().map(|modifier| match modifier {
            Modifier::Space(Space::Shared) if is_long => "shared::cta".into(),
            Modifier::Type(ty) => Cow::from(ty.word()),
            Modifier::Space(space) => space.word().into(),
            Modifier::Vector(length) => format!("v{length}").into(),
            Modifier::Word(word) => word.0.clone(),
        });
        let opcode = (self.opcode != Opcode::Other).then(|| self.opcode.word().into());
        opcode.into_iter().chain(modifiers).collect::<Vec<_>>().join(".")
    }

    /// Its first operand of the form `[base + offset]`.
    pub fn address(&self) -> Option<Address> {
        self.operands.iter().find_map(|operand| match operand {
            Operand::Address(address) => Some(*address),
            _ => None,
        })
    }

    /// The function that a direct call names.
    pub fn callee(&self) -> Option<FunctionId> {
        self.operands.iter().find_map(|operand| match (self.opcode, operand) {
            (Opcode::Call, Operand::Symbol(Symbol::Function(function), _)) => Some(*function),
            _ => None,
        })
    }
}

impl From<RegisterId> for Operand {
    fn from(register: RegisterId) -> Self {
        Operand::Register(register)
    }
}

macro_rules! integer_operands {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Operand {
            fn from(value: $integer) -> Self {
                Operand::Integer(value as i64)
            }
        }
    )*};
}

integer_operands!(i32, u32, i64, u64);

impl Operand {
    /// The elements of a vector or a list, or else the operand alone.
    pub fn elements(&self) -> &[Operand] {
        match self {
            Operand::Vector(elements) | Operand::List(elements) => elements,
            single => std::slice::from_ref(single),
        }
    }

    /// Visits every operand within it that holds no others.
    pub fn for_each_leaf(&mut self, visit: &mut impl FnMut(&mut Operand)) {
        let inner: &mut [Operand] = match self {
            Operand::Vector(operands)
            | Operand::List(operands)
            | Operand::Opaque { operands, .. } => operands,
            Operand::Pair(pair) => &mut **pair,
            _ => return visit(self),
        };
        inner.iter_mut().for_each(|operand| operand.for_each_leaf(visit));
    }

    pub(crate) fn map_symbol(&mut self, map: &impl Fn(Symbol) -> Symbol) {
        match self {
            Operand::Symbol(symbol, _) => *symbol = map(*symbol),
            Operand::Address(Address { base: Base::Variable(id), .. }) => {
                if let Symbol::Variable(mapped) = map(Symbol::Variable(*id)) {
                    *id = mapped;
                }
            }
            _ => {}
        }
    }

    fn inner(&self) -> &[Operand] {
        match self {
            Operand::Vector(operands)
            | Operand::List(operands)
            | Operand::Opaque { operands, .. } => operands,
            Operand::Pair(pair) => &**pair,
            _ => &[],
        }
    }

    pub(crate) fn collect_symbols(&self, symbols: &mut Vec<Symbol>) {
        match *self {
            Operand::Symbol(symbol, _) => symbols.push(symbol),
            Operand::Address(Address { base: Base::Variable(id), .. }) => {
                symbols.push(Symbol::Variable(id));
            }
            _ => self.inner().iter().for_each(|operand| operand.collect_symbols(symbols)),
        }
    }

    pub(crate) fn collect_registers(&self, registers: &mut Vec<RegisterId>) {
        match *self {
            Operand::Register(id)
            | Operand::Not(id)
            | Operand::Address(Address { base: Base::Register(id), .. }) => registers.push(id),
            _ => self.inner().iter().for_each(|operand| operand.collect_registers(registers)),
        }
    }
}
