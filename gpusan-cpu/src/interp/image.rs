//! Fetches from textures, and loads and stores of surfaces.
//!
//! Each texel is read or written as by any other access, so all the checks of memory see it.

use gpusan_core::fault::{Fault, Gap, Use};
use gpusan_core::image::{
    ChannelKind, Image, ImageFault, ImageKind, ImageLayout, Sampling, TexelFormat,
};
use gpusan_ptx::instruction::Type;
use gpusan_ptx::op::{Boundary, FetchKind};

use super::machine::{Machine, Next};
use crate::address::Tag;
use crate::checks::Movement;
use crate::memory::access::{AccessPurpose, WarpAccess};
use crate::memory::staging::lane_bytes;
use crate::program::{
    Atomic, ImageAccess, ImageAction, LoweredAccess, LoweredQuery, Transfer, Value,
};
use crate::registers::{LaneMask, Lanes, WARP, first_lane, lanes_in, lanes_where, per_lane};
use crate::texture::{Fetch, Tap, Texture, TextureDetail, encode};

fn request(access: &LoweredAccess, addresses: Lanes<u64>) -> WarpAccess<'_> {
    WarpAccess { access, purpose: AccessPurpose::Transfer, addresses }
}

/// The type that moves one channel's bits.
fn channel_type(format: TexelFormat) -> Type {
    [Type::B8, Type::B16, Type::B32][format.channel_bytes.ilog2() as usize]
}

fn holds_words(format: TexelFormat) -> bool {
    (format.channels, format.channel_bytes) == (1, 4) && format.kind != ChannelKind::Float
}

/// The width, height and depth that a card gives for a level.
fn sizes_of(image: &Image, kind: ImageKind, level: usize) -> [u32; 3] {
    let [width, height, depth] = image.levels.get(level).map_or([0; 3], |level| level.size);
    let is_surface = kind == ImageKind::Surface;
    match image.layout {
        ImageLayout::Layered if image.levels[0].size[1] == 1 => [width, depth, 0],
        ImageLayout::Cubemap if !is_surface => [width, height, 0],
        ImageLayout::LayeredCubemap if !is_surface => [width, height, depth / 6],
        _ if image.dimensions == 1 => [width, u32::from(!is_surface), 0],
        _ if image.dimensions == 2 => [width, height, 0],
        _ => [width, height, depth],
    }
}

impl Machine<'_> {
    pub fn access_image(&mut self, op: &ImageAccess, lanes: LaneMask) -> Next {
        let LoweredAccess { base: handle, tag, .. } = op.transfer.access;
        let gradients = op.gradients.iter().flatten().flatten();
        for source in op
            .coordinates
            .iter()
            .chain(&op.layer)
            .chain(&op.level)
            .chain(gradients)
            .chain(&op.offsets)
            .chain([&handle])
        {
            self.note_use(source.slot, Use::Address, lanes);
        }
        let kind = if let ImageAction::Fetch(_) = op.action {
            ImageKind::Texture
        } else {
            ImageKind::Surface
        };
        let (grid, handles, mut rest) = (self.cx.grid, handle.widened(&self.cx.registers), lanes);
        while rest != 0 {
            let handle = handles[first_lane(rest)];
            let lanes = rest & lanes_where(|lane| handles[lane] == handle);
            rest &= !lanes;
            let image = match grid.host.image(kind, handle) {
                Ok(image) => image,
                Err(fault) => {
                    self.refuse_image(op, lanes, |_| fault.clone());
                    continue;
                }
            };
            let memory = grid.tag_of_pointer(
                image.levels[0].address,
                self.cx.path.id,
                &mut self.cx.worker.known,
            );
            self.cx.registers.set(tag, [memory.0; WARP], lanes);
            match (op.action, &image.sampling) {
                (ImageAction::Fetch(_), Some(Sampling { is_anisotropic: true, .. }))
                    if op.gradients.is_some() =>
                {
                    return self.refuse(
                        Gap::Instruction { text: "tex.grad of an anisotropic texture".into() },
                        lanes,
                    );
                }
                (ImageAction::Reduce(..), _) if op.is_formatted && !holds_words(image.format) => {
                    let text = "sured.p of a surface whose texels are not 32-bit integers".into();
                    return self.refuse(Gap::Instruction { text }, lanes);
                }
                (ImageAction::Fetch(kind), Some(sampling)) => {
                    self.fetch(op, kind, Texture { image: &image, sampling }, lanes)
                }
                (
                    ImageAction::Load(boundary)
                    | ImageAction::Store(boundary)
                    | ImageAction::Reduce(boundary, _),
                    _,
                ) => self.access_surface(op, boundary, &image, lanes),
                (ImageAction::Fetch(_), None) => unreachable!("a texture says how it is sampled"),
            }
        }
        Next::Continue
    }

    pub fn query_image(&mut self, query: &LoweredQuery, lanes: LaneMask) {
        [query.handle, query.level]
            .iter()
            .for_each(|it| self.note_use(it.slot, Use::Address, lanes));
        for lane in lanes_in(lanes) {
            let [handle, level] =
                [query.handle, query.level].map(|it| it.get(&self.cx.registers, lane));
            let answer = match self.cx.grid.host.image(query.kind, handle) {
                Ok(image) => sizes_of(&image, query.kind, level as usize)[query.axis],
                Err(fault) => {
                    self.cx.report(self.cx.here(), fault.kind(), 1 << lane, |_| {
                        Fault::Image(fault.clone())
                    });
                    self.cx.poison(1 << lane, self.cx.here());
                    0
                }
            };
            self.fill(query.result, 1 << lane, answer.into());
        }
    }

    /// Reports lanes whose access is not made. Their results are zeros that no check blames again.
    fn refuse_image(
        &mut self,
        op: &ImageAccess,
        lanes: LaneMask,
        fault: impl Fn(usize) -> ImageFault,
    ) {
        let (transfer, point) = (&op.transfer, self.cx.point_of(op.transfer.access.site));
        self.cx.report(point, fault(first_lane(lanes)).kind(), lanes, |lane| {
            Fault::Image(fault(lane))
        });
        self.cx.poison.count_bad_step(point);
        if matches!(op.action, ImageAction::Fetch(_) | ImageAction::Load(_)) {
            self.note_move(Movement::Stage(None), lanes);
            self.note_move(Movement::Refused(&request(&transfer.access, [0; WARP])), lanes);
            transfer
                .parts
                .iter()
                .flatten()
                .for_each(|part| part.fill(&mut self.cx.registers, lanes, 0));
            self.note_move(
                Movement::Unstage { element: transfer.element, registers: &transfer.parts },
                lanes,
            );
        }
    }

    /// What one lane asks of a texture.
    fn read_fetch(&self, op: &ImageAccess, kind: FetchKind, lane: usize) -> Fetch {
        let bits = |value: &Value| value.get(&self.cx.registers, lane) as u32;
        let all = |values: &[Value]| std::array::from_fn(|axis| values.get(axis).map_or(0, bits));
        let detail = match (&op.level, &op.gradients) {
            (Some(level), _) => TextureDetail::Level(f32::from_bits(bits(level))),
            (_, Some(both)) => {
                TextureDetail::Gradients(both.each_ref().map(|one| all(one).map(f32::from_bits)))
            }
            _ => TextureDetail::Base,
        };
        Fetch {
            kind,
            geometry: op.geometry,
            coordinates: all(&op.coordinates),
            layer: op.layer.as_ref().map_or(0, bits),
            detail,
            offsets: all(&op.offsets),
        }
    }

    fn fetch(&mut self, op: &ImageAccess, kind: FetchKind, texture: Texture, lanes: LaneMask) {
        if let Some(fault) = texture.misuse(kind, op.geometry) {
            return self.refuse_image(op, lanes, |_| fault.clone());
        }
        let format = texture.image.format;
        let access = LoweredAccess { size: format.bytes(), ..op.transfer.access };
        let mut taps: [Vec<Tap>; WARP] = Default::default();
        lanes_in(lanes)
            .for_each(|lane| taps[lane] = texture.taps(&self.read_fetch(op, kind, lane)));
        let (results, element) = (&op.transfer.parts, channel_type(format));
        results.iter().flatten().for_each(|&result| self.note_move(Movement::Fresh(result), lanes));
        // The staging buffer gathers what is undefined in all the texels of a result.
        self.note_move(Movement::Stage(None), lanes);
        for index in 0..taps.iter().map(Vec::len).max().unwrap_or(0) {
            let address = |lane: usize| taps[lane].get(index).and_then(|tap| tap.address);
            let reading = lanes_where(|lane| address(lane).is_some());
            self.read_slowly(
                &request(&access, per_lane(|lane| address(lane).unwrap_or(0))),
                reading,
            );
            for lane in lanes_in(reading) {
                taps[lane][index]
                    .take(format, &self.cx.worker.staging.data[lane_bytes(lane, access.size)]);
            }
            if let FetchKind::Gather(channel) = kind {
                let mut registers = [None; 4];
                registers[channel] = results[index];
                self.note_move(
                    Movement::Unstage { element, registers: &registers[..format.channels.into()] },
                    lanes,
                );
                self.note_move(Movement::Stage(None), lanes);
            }
        }
        if !matches!(kind, FetchKind::Gather(_)) {
            let registers = &results[..format.channels.into()];
            self.note_move(Movement::Unstage { element, registers }, lanes);
        }
        for lane in lanes_in(lanes) {
            for (result, bits) in results.iter().zip(texture.combine(kind, &taps[lane])) {
                result.inspect(|result| result.set(&mut self.cx.registers, lane, bits.into()));
            }
        }
        if texture.computes(kind) {
            results
                .iter()
                .flatten()
                .for_each(|&result| self.note_move(Movement::Filtered(result), lanes));
        }
    }

    /// What a formatted store or reduction moves. A store's values are converted where they are.
    fn in_format(&mut self, op: &ImageAccess, format: TexelFormat, lanes: LaneMask) -> Transfer {
        let parts = op.transfer.parts[..format.channels.into()].to_vec();
        let access = LoweredAccess { size: format.bytes(), ..op.transfer.access };
        if let ImageAction::Reduce(..) = op.action {
            let element = if format.kind == ChannelKind::Signed { Type::S32 } else { Type::U32 };
            return Transfer { access, element, parts };
        }
        for &part in parts.iter().flatten().filter(|_| format.channel_bytes < 4) {
            for lane in lanes_in(lanes) {
                let bits = encode(format, part.get(&self.cx.registers, lane) as u32);
                part.set(&mut self.cx.registers, lane, bits.into());
            }
            self.note_move(Movement::Filtered(part), lanes);
        }
        Transfer { access, element: channel_type(format), parts }
    }

    fn access_surface(
        &mut self,
        op: &ImageAccess,
        boundary: Boundary,
        image: &Image,
        lanes: LaneMask,
    ) {
        let formatted = op.is_formatted.then(|| self.in_format(op, image.format, lanes));
        let (transfer, level) = (formatted.as_ref().unwrap_or(&op.transfer), &image.levels[0]);
        let (sizes, widths) = (
            [level.row_bytes, level.size[1].into(), level.size[2].into()],
            [transfer.access.size.into(), 1, 1],
        );
        let sources = [
            op.coordinates.first(),
            op.coordinates.get(1),
            op.coordinates.get(2).or(op.layer.as_ref()),
        ];
        let read = |value: Option<&Value>, lane| {
            value.map_or(0, |it| i64::from(it.get(&self.cx.registers, lane) as i32))
        };
        let places: [[i64; 3]; WARP] = std::array::from_fn(|lane| {
            let [x, y, z] = sources.map(|value| read(value, lane));
            // A layer's number has no sign, so a negative one is clamped to the last.
            [
                if op.is_formatted { x * widths[0] } else { x },
                y,
                if op.layer.is_some() && boundary == Boundary::Clamp {
                    i64::from(z as u32)
                } else {
                    z
                },
            ]
        });
        let last = [0, 1, 2].map(|axis| (sizes[axis] as i64 / widths[axis] - 1) * widths[axis]);
        let strays = |lane: usize| {
            (0..3).find(|&axis| {
                places[lane][axis] < 0 || places[lane][axis] + widths[axis] > sizes[axis] as i64
            })
        };
        let outside = lanes & lanes_where(|lane| strays(lane).is_some());
        let inside =
            if boundary == Boundary::Clamp && last[0] >= 0 { lanes } else { lanes & !outside };
        let place = |lane: usize| match outside >> lane & 1 {
            0 => places[lane],
            _ => [0, 1, 2].map(|axis| places[lane][axis].min(last[axis]).max(0)),
        };
        let address = |lane: usize| {
            if inside >> lane & 1 == 1 {
                level.address_of(place(lane).map(|it| it as u64))
            } else {
                0
            }
        };
        let request = request(&transfer.access, per_lane(address));
        if let ImageAction::Store(_) = op.action {
            self.cx.worker.staging.pack(self.cx.grid.program.vectors, transfer, &self.cx.registers);
            self.note_move(Movement::Stage(Some(transfer)), inside);
            self.write(&request, inside);
        } else if let (ImageAction::Reduce(_, update), &[Some(value)]) =
            (op.action, &transfer.parts[..])
        {
            op.addresses.set_lanes(&mut self.cx.registers, &request.addresses, inside);
            self.note_move(Movement::Fresh(op.addresses), inside);
            let access = LoweredAccess { base: op.addresses, ..transfer.access };
            self.update(&Atomic::reduction(access, update, transfer.element, [value; 2]), inside);
        } else {
            self.note_move(Movement::Stage(None), lanes);
            self.read_slowly(&request, inside);
            self.cx.worker.staging.zero(lanes & !inside, transfer.access.size);
            self.cx.worker.staging.unpack(
                self.cx.grid.program.vectors,
                transfer,
                &mut self.cx.registers,
                lanes,
            );
            self.note_move(
                Movement::Unstage { element: transfer.element, registers: &transfer.parts },
                lanes,
            );
        }
        let tag = Tag(self.cx.registers.get::<u32>(transfer.access.tag)[first_lane(lanes)]);
        if boundary == Boundary::Trap && outside != 0 {
            let object = self.cx.grid.describe(tag);
            self.refuse_image(op, outside, |lane| {
                let Some((object, axis)) = object.clone().zip(strays(lane)) else {
                    return ImageFault::Unknown { kind: ImageKind::Surface, handle: level.address };
                };
                let (mode, start) = (transfer.access.class.mode, places[lane][axis]);
                ImageFault::Outside {
                    mode,
                    object,
                    axis,
                    reached: start..start + widths[axis],
                    size: sizes[axis],
                }
            });
        }
    }
}
