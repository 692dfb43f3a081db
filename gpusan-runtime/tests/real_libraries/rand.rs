//! Generates cuRAND's calls.

use crate::dice::Dice;

/// The end of the name of the call that makes a generator, and the buffer that it fills.
pub const ON_DEVICE: (&str, &str) = ("", "c");
pub const ON_HOST: (&str, &str) = ("Host", "host");

/// Leaves out what we do not give NVIDIA's numbers for: the Mersenne Twisters, and two orderings.
pub fn sequences(dice: &mut Dice, (form, to): (&str, &str)) -> String {
    let kind = dice.mostly(&[100, 101, 161, 161], &[121]);
    let mut steps = vec![format!("curandCreateGenerator{form} &g {kind}")];
    for rarity in [1, 3, 3].into_iter().take(1 + dice.below(3)) {
        let seed = dice.pick(&[0, 1, 42, 299792458, 1i64 << 40, -1]);
        let offset = dice.pick(&[0, 1, 2, 7, 4096, 4097, 70001, 1i64 << 40]);
        let settings = [
            (1, format!("curandSetPseudoRandomGeneratorSeed g {seed}")),
            (2, format!("curandSetGeneratorOffset g {offset}")),
            (4, format!("curandSetGeneratorOrdering g {}", dice.pick(&[100, 101, 103, 201]))),
            (4, "curandGenerateSeeds g".into()),
        ];
        steps.extend(settings.into_iter().filter(|it| dice.one_in(it.0 * rarity)).map(|it| it.1));
        let count = dice
            .mostly(&[1, 2, 3, 6, 6, 100, 4096, 4097, 5000, 8194], &[0, 0, 20000, 90000, 270000]);
        let (name, element, parameters) = dice.pick(&[
            ("", "i32", ""),
            ("Uniform", "f32", ""),
            ("Uniform", "f32", ""),
            ("UniformDouble", "f64", ""),
            ("Normal", "f32", " %1f %2f"),
            ("NormalDouble", "f64", " %1 %2"),
            ("LogNormal", "f32", " %0f %0.5f"),
            ("LogNormalDouble", "f64", " %0 %0.5"),
        ]);
        let result = match parameters {
            "" => format!("digest {to} {element} {}; show {to} {element} 0", count + 1),
            _ => format!("near {to} {element} 0,1,{},{count}", count.max(1) - 1),
        };
        steps.push(format!(
            "put {to} {element} {} 9; curandGenerate{name} g {to} {count}{parameters}; {result}",
            count + 2
        ));
    }
    steps.join("; ") + "; curandDestroyGenerator g"
}
