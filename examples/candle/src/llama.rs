//! Llama with packed layers. candle's own model has no way to take another kind of linear layer.

use candle_core::{D, DType, Device, Module, Result, Tensor, bail};
use candle_nn::kv_cache::KvCache;
use candle_nn::{Embedding, Linear, RmsNorm, ops, rotary_emb};
use candle_transformers::models::llama::Config;
use candle_transformers::utils::repeat_kv;
use mxcast_checkpoint::Checkpoint;

use crate::decoded;
use crate::packed::PackedLinear;

/// The cache grows by this many tokens at a time.
const CACHE_STEP: usize = 256;

pub struct Llama {
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
    frequencies: Tensor,
}

struct Block {
    attention_norm: RmsNorm,
    /// q, k, v and o.
    attention: [PackedLinear; 4],
    cache: KvCache,
    mlp_norm: RmsNorm,
    /// gate, up and down.
    mlp: [PackedLinear; 3],
}

/// What the blocks need to know of where the new tokens stand.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// -Inf where a token would attend to a later one, and else 0.
    mask: Tensor,
}

impl Llama {
    pub fn load(checkpoint: &Checkpoint, config: &Config) -> Result<Self> {
        if config.rope_scaling.is_some() {
            bail!("this small Llama has no RoPE scaling; run it with --decoded");
        }
        let plain = decoded::var_builder(checkpoint, DType::F32, Device::Cpu);
        let (width, words) = (config.hidden_size, config.vocab_size);
        let norm = |name: &str| candle_nn::rms_norm(width, config.rms_norm_eps, plain.pp(name));
        let block = |index| -> Result<Block> {
            let block = format!("model.layers.{index}");
            let linear =
                |name| PackedLinear::load(checkpoint, &format!("{block}.{name}_proj.weight"));
            let [q, k, v, o] =
                ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o"].map(linear);
            let [gate, up, down] = ["mlp.gate", "mlp.up", "mlp.down"].map(linear);
            Ok(Block {
                attention_norm: norm(&format!("{block}.input_layernorm"))?,
                attention: [q?, k?, v?, o?],
                cache: KvCache::new(2, CACHE_STEP),
                mlp_norm: norm(&format!("{block}.post_attention_layernorm"))?,
                mlp: [gate?, up?, down?],
            })
        };

        let embedding = candle_nn::embedding(words, width, plain.pp("model.embed_tokens"))?;
        let head = match config.tie_word_embeddings {
            true => Linear::new(embedding.embeddings().clone(), None),
            false => candle_nn::linear_no_bias(width, words, plain.pp("lm_head"))?,
        };
        let pairs = width / config.num_attention_heads / 2;
        let frequency = |pair| config.rope_theta.powf(-(pair as f32) / pairs as f32);
        Ok(Self {
            embedding,
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: norm("model.norm")?,
            head,
            frequencies: Tensor::from_iter((0..pairs).map(frequency), &Device::Cpu)?,
        })
    }

    /// The logits that follow `tokens`, of shape `[1, count]`, when `seen` tokens have gone before.
    pub fn forward(&mut self, tokens: &Tensor, seen: usize) -> Result<Tensor> {
        let count = tokens.dim(1)?;
        let all = Tensor::arange(0.0, (seen + count) as f32, &Device::Cpu)?;
        let new = all.narrow(0, seen, count)?.unsqueeze(1)?;
        let angles = new.broadcast_mul(&self.frequencies)?;
        let mask = new.broadcast_ge(&all)?.to_dtype(DType::F32)?.log()?;
        let positions = Positions { cos: angles.cos()?, sin: angles.sin()?, mask };

        let mut x = self.embedding.forward(tokens)?;
        for block in &mut self.blocks {
            x = (block.attend(&x, &positions)? + x)?;
            let ([gate, up, down], normed) = (&block.mlp, x.apply(&block.mlp_norm)?);
            x = ((normed.apply(gate)?.silu()? * normed.apply(up)?)?.apply(down)? + x)?;
        }
        x.get_on_dim(1, count - 1)?.contiguous()?.apply(&self.norm)?.apply(&self.head)
    }
}

impl Block {
    fn attend(&mut self, x: &Tensor, Positions { cos, sin, mask }: &Positions) -> Result<Tensor> {
        let ([q, k, v, o], x) = (&self.attention, x.apply(&self.attention_norm)?);
        let (count, head_width) = (x.dim(1)?, 2 * cos.dim(1)?);
        let heads = |layer| {
            x.apply(layer)?.reshape((1, count, (), head_width))?.transpose(1, 2)?.contiguous()
        };
        let rotated = |layer| rotary_emb::rope(&heads(layer)?, cos, sin);

        let (queries, (keys, values)) = (rotated(q)?, self.cache.append(&rotated(k)?, &heads(v)?)?);
        let sharing = queries.dim(1)? / keys.dim(1)?;
        let scores =
            (queries.matmul(&repeat_kv(keys, sharing)?.t()?)? / (head_width as f64).sqrt())?;
        let shares = ops::softmax_last_dim(&scores.broadcast_add(mask)?)?;
        shares
            .matmul(&repeat_kv(values, sharing)?)?
            .transpose(1, 2)?
            .flatten_from(D::Minus2)?
            .apply(o)
    }
}
