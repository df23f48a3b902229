//! Prints the embeddings of a JSON list of texts on standard input, for comparison with another
//! runtime. The argument is the model's directory.

use std::{env, error::Error, fs, io, path::PathBuf};

use pathprobe_embed::Model;

fn main() -> Result<(), Box<dyn Error>> {
    let directory = PathBuf::from(env::args_os().nth(1).ok_or("name the model's directory")?);
    let read = |name| fs::read(directory.join(name));
    let model =
        Model::new(&read("config.json")?, &read("tokenizer.json")?, &read("model.safetensors")?)?;
    let texts: Vec<String> = serde_json::from_reader(io::stdin())?;
    let vectors = model.embed(&texts.iter().map(String::as_str).collect::<Vec<_>>())?;
    Ok(serde_json::to_writer(io::stdout(), &vectors)?)
}
