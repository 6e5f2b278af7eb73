"""What the rules of `tiny.py` cannot work out, by model type.

Sizes here follow those of `tiny.py`: a hidden size of 64, in two heads of 32, and two layers.
"""

# The model's class, where the auto mappings give none or the wrong one.
CLASSES = {
    "sapiens2": "Sapiens2Model",
}

ASSISTANT = {
    "text_config": {
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "enable_moe_block": False,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "num_kv_shared_layers": 2,
        "per_layer_config": None,
    }
}
GEMMA4_TOWERS = {"vision_config": {}, "audio_config": {}}
HYBRID = ["linear_attention", "full_attention"]
SERIES = {"prediction_length": 8, "num_time_features": 2}
SMALL_VIT = {"embed_dim": 64, "depth": 2, "num_heads": 2, "img_size": 56}
INTRACLASS_BLOCK = {
    "reduce_channel": [1, 1, 0],
    "return_channel": [1, 1, 0],
    **{
        f"{name}_{reach}": shape
        for reach, size in [("longratio", 7), ("midratio", 5), ("shortratio", 3)]
        for name, shape in [
            ("vertical_long_to_small_conv", [[size, 1], [1, 1], [size // 2, 0]]),
            ("horizontal_small_to_long_conv", [[1, size], [1, 1], [0, size // 2]]),
            ("symmetric_conv_long", [[size, size], [1, 1], [size // 2, size // 2]]),
        ]
    },
}

# Arguments for the full-size config, where its defaults are incomplete or turn a layer off.
DEFAULTS = {
    "autoformer": SERIES,
    "embedding_gemma2": GEMMA4_TOWERS,
    "gemma4": GEMMA4_TOWERS,
    "gemma4_assistant": ASSISTANT,
    "gemma4_unified": GEMMA4_TOWERS,
    "informer": SERIES,
    "time_series_transformer": SERIES,
    "timm_backbone": {"backbone": "test_resnet"},
    "timm_wrapper": {"architecture": "test_vit"},
}

# Fields that keep their full-size value.
KEEP = {
    "bit": "hidden_sizes",
    "edgetam_vision_model": "backbone_channel_list",
    "efficientloftr": "hidden_size",
    "layoutlmv3": "input_size",
    "muse_spark_audio": "num_hidden_layers",
    "pp_lcnet_v4": "stem_channels",
    "sam2_hiera_det_model": "hidden_size",
    "superglue": "hidden_size",
}

EFFICIENT = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 64}
QUERIES = {"num_query_tokens": 4, "image_token_index": 199}
VOICE_CODEC = {"num_filters": 32, "downsampling_ratios": [2, 4], "depths": [1, 1, 1]}

# Fields to set after shrinking, also when the config is nested in another. `...` drops a field,
# so that the config derives it again.
OVERRIDES = {
    "align": {"projection_dim": 64},
    "align_vision_model": EFFICIENT,
    "apertus1p5": {"image_token_offset": 32, "audio_token_offset": 64},
    "bamba": {"attn_layer_indices": [1]},
    "blip-2": QUERIES,
    "chameleon": {"vocabulary_map": {"<image>": 199}},
    "clap_audio_model": {"patch_embeds_hidden_size": 32, "hidden_size": 256},
    "cohere2_moe": {"num_shared_experts": 1},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [6, 5, 5],
            }
        }
    },
    "cvt": {"embed_dim": [32, 64, 64], "depth": [1, 2, 3]},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 96},
    },
    "deepseek_ocr2_sam_vision_model": {"downsample_channels": [64, 64]},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "depth_pro": {
        "patch_size": 64,
        "intermediate_hook_ids": [1, 0],
        "intermediate_feature_dims": [64, 64],
        "scaled_images_feature_dims": [64, 64, 64],
    },
    # Its saved form counts the attention and the MLP of a layer as two layers.
    "dory": {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "n_input_layers": 1,
        "n_recurrent_layers": 1,
        "n_output_layers": 1,
    },
    "dots3_note_text": {
        "head_dim": 64,
        "per_layer_config": ...,
        "layer_types": ["indexed_attention", "indexed_attention", "sliding_attention"],
        **{
            f"swa_{name}": size
            for name, size in [
                ("num_attention_heads", 2),
                ("num_key_value_heads", 2),
                ("q_lora_rank", 96),
                ("kv_lora_rank", 32),
                ("head_dim", 64),
                ("qk_nope_head_dim", 32),
                ("v_head_dim", 32),
            ]
        },
    },
    "dpt": {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]},
    "efficientnet": EFFICIENT | {"hidden_dim": 1280},
    "emu3": {"vocabulary_map": {"<image>": 199, "<|extra_200|>": 198}},
    "ernie4_5_vl_moe_text": {
        "rope_parameters": {"mrope_section": [6, 6, 4]},
        "moe_intermediate_size": [96, 160],
    },
    "esm": {"pad_token_id": 1, "mask_token_id": 32},
    "falcon_h1": {"mamba_d_head": 32},
    "fast_vlm": {
        "vision_config": {
            "architecture": "fastvit_mci0",
            "hidden_size": 128,
            "model_args": {"layers": [1, 1, 1, 1], "embed_dims": [32, 32, 64, 64]},
        }
    },
    "florence_vision": {"embed_dim": [64, 64, 64, 64], "num_groups": [2, 2, 2, 2]},
    "fun_asr_nano": {
        "text_config": {"hidden_size": 128},
        "adaptor_config": {"hidden_size": 128, "intermediate_size": 32},
    },
    "gemma3n_audio": {"vocab_size": 32, "vocab_offset": 168},
    "gemma3n_vision": {
        "vocab_size": 32,
        "vocab_offset": 136,
        "hidden_size": 2048,
        "model_args": {"channel_multiplier": 0.125},
    },
    "gemma4_assistant": ASSISTANT,
    "gemma4_text": {"enable_moe_block": True},
    "gemma4_unified_assistant": ASSISTANT,
    "granite4_vision": {
        "downsample_rate": "1/2",
        "deepstack_layer_map": [[-1, 0]],
        "spatial_target_layers": [1],
    },
    "granitemoehybrid": {"layer_types": HYBRID, "intermediate_size": 96},
    "hrm_text": {"num_layers_per_stack": ...},
    "hunyuan_v1_moe": {"num_experts": 4, "moe_topk": 2},
    "hunyuan_vl_text": {"rope_parameters": {"mrope_section": [4, 4, 4, 4]}},
    "instructblip": QUERIES,
    "instructblipvideo": {"num_query_tokens": 4, "video_token_index": 199},
    "janus_vqgan": {"base_channels": 32, "channel_multiplier": [1, 2], "num_patches": 32},
    "kolibri1_1": {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", "indexed_attention", "indexed_attention"],
        "index_layers": [1],
        "kv_source_layers": [0, 1, 1],
    },
    "kosmos-2": {"latent_query_num": 4},
    "layoutlmv3": {"coordinate_size": 8, "shape_size": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "lilt": {"hidden_size": 192, "channel_shrink_ratio": 2},  # Six coordinates share the width.
    "llama4_vision_model": {"intermediate_size": 256},
    "lw_detr": {"projector_scale_factors": [1.0]},
    "mamba2": {"num_heads": 4},
    "mistral4": {"head_dim": 64},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "paddleocr_vl_text": {"rope_parameters": {"mrope_section": [6, 5, 5]}},
    "pe_video_encoder": {"vision_config": {"model_args": SMALL_VIT}},
    "perception_lm": {
        "vision_config": {"architecture": "vit_pe_core_large_patch14_336", "model_args": SMALL_VIT}
    },
    "pix2struct_text_model": {"initializer_range": 0.02},
    "pp_doclayout_v2": {"class_thresholds": [0.5, 0.5], "class_order": [0, 1]},
    "pp_ocrv5_server_det": {"intraclass_block_config": INTRACLASS_BLOCK},
    "pp_ocrv6_medium_det": {"intraclass_block_config": INTRACLASS_BLOCK},
    "qwen3_omni_moe": {"talker_config": {"spatial_merge_size": 2}},
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 128},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 16,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds_dim": [32, 32]},
    "sam3_tracker": {"vision_config": {"backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]]}},
    "sam_hq_vision_model": {"num_pos_feats": 32},
    "sam_vision_model": {"num_pos_feats": 32},
    "seggpt": {"merge_index": 0},
    "shieldgemma2": {"yes_token_index": 198, "no_token_index": 199},
    "step3p5": {"sliding_window": 16},
    "step3p5_vision": {"mlp_ratio": 2.0},
    "t5gemma2_decoder": {"dropout_rate": 0.0},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "vibevoice_acoustic_tokenizer": VOICE_CODEC,
    "vibevoice_acoustic_tokenizer_decoder": VOICE_CODEC,
    "vibevoice_acoustic_tokenizer_encoder": VOICE_CODEC,
    "xmod": {"default_language": "en_XX"},
    # The hybrid layers share one attention block, so there have to be two of them.
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        "attention_hidden_size": 128,
        "attention_head_dim": 64,
    },
    "zamba2": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        **dict.fromkeys(
            ["attention_hidden_size", "attention_head_dim", "mamba_headdim", "hybrid_layer_ids"],
            ...,
        ),
    },
}
