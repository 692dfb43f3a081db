//! Stands in for `nvidia-smi`, which build scripts ask what card there is.

use std::ffi::OsString;

use crate::error::{Error, Exit, Result};
use crate::shell;

/// Answers for the emulated device.
pub fn answer(arch: u32, arguments: &[OsString]) -> Result<Exit> {
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let table = table(&arguments.join(" "), arch).ok_or_else(|| {
        let known = "`--query-gpu=compute_cap,name,index,count --format=csv`";
        Error::Usage(format!("gpusan emulates the device, and its nvidia-smi answers only {known}"))
    })?;
    shell::print(&table);
    Ok(Exit::CLEAN)
}

fn table(line: &str, arch: u32) -> Option<String> {
    let fields = line.split_once("--query-gpu")?.1.split([' ', '=']).nth(1)?.split(',');
    let value = |field| match field {
        "compute_cap" => Some(format!("{}.{}", arch / 10, arch % 10)),
        "name" => Some(format!("gpusan emulated sm_{arch}")),
        "index" => Some("0".into()),
        "count" => Some("1".into()),
        _ => None,
    };
    let row = fields.clone().map(value).collect::<Option<Vec<_>>>()?.join(", ");
    let header = fields.collect::<Vec<_>>().join(", ");
    Some(if line.contains("noheader") { row } else { format!("{header}\n{row}") })
}

#[cfg(test)]
mod tests {
    use super::table;

    #[test]
    fn it_answers_for_the_emulated_device() {
        assert_eq!(table("--query-gpu=compute_cap --format=csv", 86).unwrap(), "compute_cap\n8.6");
        let row = table("--format=csv,noheader --query-gpu index,compute_cap", 120);
        assert_eq!(row.unwrap(), "0, 12.0");
        assert_eq!(table("--query-gpu=temperature.gpu", 80), None);
    }
}
