//! Chats with SmolLM2, or another Llama that takes ChatML, on the CPU. Each line of input is a turn.

mod decoded;
mod llama;
mod packed;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama as stock;
use clap::Parser;
use mxcast_checkpoint::Checkpoint;
use tokenizers::Tokenizer;

const END_OF_TURN: &str = "<|im_end|>";

#[derive(Parser)]
struct Arguments {
    /// A folder that `mxcast quantize` wrote
    model: PathBuf,
    /// Run candle's own Llama, on weights that are decoded to f32
    #[arg(long)]
    decoded: bool,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 256)]
    tokens: usize,
}

/// Takes new tokens and the number that have gone before, and gives the next one's logits.
type Model = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

fn load(arguments: &Arguments) -> Result<Model> {
    let checkpoint = Checkpoint::open(&arguments.model)?;
    let config = std::fs::read(arguments.model.join("config.json"))?;
    let config = serde_json::from_slice::<stock::LlamaConfig>(&config)?.into_config(false);
    if arguments.decoded {
        let weights = decoded::var_builder(&checkpoint, DType::F32, Device::Cpu);
        let model = stock::Llama::load(weights, &config)?;
        let mut cache = stock::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
        return Ok(Box::new(move |tokens, seen| model.forward(tokens, seen, &mut cache)));
    }
    let mut model = llama::Llama::load(&checkpoint, &config)?;
    Ok(Box::new(move |tokens, seen| model.forward(tokens, seen)))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (mut model, mut seen) = (load(&arguments)?, 0);
    let tokenizer =
        Tokenizer::from_file(arguments.model.join("tokenizer.json")).map_err(Error::msg)?;
    let end_of_turn =
        tokenizer.token_to_id(END_OF_TURN).context("the model does not take ChatML")?;
    let mut likeliest_after = |tokens: &[u32]| -> Result<u32> {
        let logits = model(&Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?, seen)?;
        seen += tokens.len();
        Ok(logits.flatten_all()?.argmax(0)?.to_scalar()?)
    };

    let mut before = "<|im_start|>system\nYou are a helpful assistant.";
    for line in io::stdin().lines() {
        let turn = format!(
            "{before}{END_OF_TURN}\n<|im_start|>user\n{}{END_OF_TURN}\n<|im_start|>assistant\n",
            line?
        );
        before = "";
        let prompt = tokenizer.encode(turn, false).map_err(Error::msg)?;
        let start = Instant::now();
        let mut token = likeliest_after(prompt.get_ids())?;
        let prompt_rate = prompt.len() as f64 / start.elapsed().as_secs_f64();

        let (mut text, mut count, start) = (tokenizer.decode_stream(true), 0, Instant::now());
        while token != end_of_turn && count < arguments.tokens {
            print!("{}", text.step(token).map_err(Error::msg)?.unwrap_or_default());
            io::stdout().flush()?;
            (token, count) = (likeliest_after(&[token])?, count + 1);
        }
        let rate = count as f64 / start.elapsed().as_secs_f64();
        println!();
        eprintln!("[tokens a second: {prompt_rate:.0} of the prompt, {rate:.1} of the answer]");
    }
    Ok(())
}
