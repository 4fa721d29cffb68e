use std::path::PathBuf;
use std::sync::Arc;

use checkrein_intent::{Classifier, MODEL, ModelFolder, built_in};
use serde_json::json;

use crate::output::Output;

#[derive(Default, clap::Args)]
pub struct ModelSource {
    /// A folder with the intent model's `model.safetensors` and `tokenizer.json`; nothing is then downloaded
    #[arg(long, value_name = "DIR", env = "CHECKREIN_MODEL_DIR")]
    model_dir: Option<PathBuf>,
    /// Where the intent model and what is computed from it are kept [default: checkrein, in your cache folder]
    #[arg(long, value_name = "DIR", env = "CHECKREIN_CACHE_DIR")]
    cache_dir: Option<PathBuf>,
    /// A mirror to download the intent model from [default: https://huggingface.co]
    #[arg(long, value_name = "URL", env = "HF_ENDPOINT", hide_env_values = true)]
    model_hub: Option<String>,
}

impl ModelSource {
    pub fn folder(&self) -> ModelFolder {
        ModelFolder {
            given: self.model_dir.clone(),
            cache: self.cache_dir.clone(),
            hub: self.model_hub.clone(),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Do now what the first start would: download the model and read the built-in examples. Prints the model's folder
    Fetch(ModelSource),
}

pub fn run(Command::Fetch(source): Command, output: Output) -> anyhow::Result<()> {
    let folder = source.folder();
    Classifier::train(Arc::new(folder.encoder()?), &folder, &[&built_in()])?;
    let path = folder.fetch()?;
    output.print(&json!({ "model": MODEL, "folder": path }), || path.display().to_string())
}
