//! Sibling layers that vLLM, SGLang or diffusers joins into one matrix, which has one scheme and one
//! global scale.

use std::collections::HashMap;

/// Layers that are joined, in order, if a module has two or more of `members`.
struct Family {
    members: &'static [&'static str],
    /// Layers that join the group too, if they are there.
    extras: &'static [&'static str],
    /// A sibling without which the same names mean other layers.
    beside: Option<&'static str>,
}

const fn family(members: &'static [&'static str]) -> Family {
    Family { members, extras: &[], beside: None }
}

/// A layer goes to the first family that takes it.
const FAMILIES: &[Family] = &[
    Family {
        // The gates of linear and gated attention, and sparse attention's index.
        extras: &[
            "b_proj",
            "f_a_proj",
            "forget_gate.f_a_proj",
            "g_a_proj",
            "g_proj",
            "output_gate_proj",
            "o_gate_proj",
            "index_q_proj",
            "index_k_proj",
        ],
        ..family(&["q_proj", "k_proj", "v_proj"])
    },
    family(&["q", "k", "v"]),
    family(&["query", "key", "value"]),
    family(&["query_net", "key_net", "value_net"]),
    family(&["wq", "wk", "wv"]),
    family(&["wq_du", "wk_dv", "wv_dv", "wr_du"]),
    family(&["key_proj", "value_proj"]),
    family(&["to_q", "to_k", "to_v"]),
    family(&["add_q_proj", "add_k_proj", "add_v_proj"]),
    // Latent attention.
    Family { extras: &["g_proj"], ..family(&["q_a_proj", "kv_a_proj_with_mqa"]) },
    family(&["q_a_proj", "kv_proj"]),
    family(&["wq_a", "wkv_a_with_mqa"]),
    family(&["wq_a", "wkv"]),
    // Linear attention.
    family(&["in_proj_qkv", "in_proj_z"]),
    family(&["in_proj_b", "in_proj_a"]),
    family(&["f_b_proj", "g_b_proj"]),
    // Gated feed-forward layers.
    family(&["gate_proj", "up_proj"]),
    family(&["gate_proj", "dense_h_to_4h"]),
    family(&["w1", "w3"]),
    Family { beside: Some("c_proj"), ..family(&["w2", "w1"]) },
    family(&["c_fc_0", "c_fc_1"]),
    family(&["fc1", "fc3"]),
];

/// Attention with a gate of this name joins it too, unless it belongs to a feed-forward layer there.
const ATTENTION_GATE: &str = "gate_proj";

/// The groups among some modules, each as its members' numbers in the order in which they are joined.
pub fn groups<'a>(modules: impl Iterator<Item = (usize, &'a str)>) -> Vec<Vec<usize>> {
    let modules: Vec<_> = modules.collect();
    let mut free: HashMap<_, _> = modules.iter().map(|&(index, name)| (name, index)).collect();
    let mut groups = Vec::new();
    for (_, module) in modules {
        let leaf = module.rsplit('.').next().unwrap_or(module);
        let parent = &module[..module.len() - leaf.len()];
        for family in FAMILIES.iter().filter(|family| family.members.contains(&leaf)) {
            let is_there = |leaf: &&str| free.contains_key(&*format!("{parent}{leaf}"));
            if family.members.iter().copied().filter(is_there).count() < 2
                || !family.beside.iter().all(is_there)
            {
                continue;
            }
            let has_gate = family.members[0] == "q_proj" && !is_there(&"up_proj");
            let leaves = family
                .members
                .iter()
                .chain(family.extras)
                .chain(has_gate.then_some(&ATTENTION_GATE));
            groups
                .push(leaves.filter_map(|leaf| free.remove(&*format!("{parent}{leaf}"))).collect());
        }
    }
    groups
}
