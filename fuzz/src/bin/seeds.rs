//! Writes each target's seeds into a directory of its name under the one given, and lists the names.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let corpora = PathBuf::from(env::args_os().nth(1).unwrap_or_default());
    for target in &pathprobe_fuzz::TARGETS {
        fs::create_dir_all(corpora.join(target.name))?;
        for (index, seed) in (target.seeds)().iter().enumerate() {
            fs::write(corpora.join(target.name).join(format!("seed-{index}")), seed)?;
        }
        println!("{}", target.name);
    }
    Ok(())
}
