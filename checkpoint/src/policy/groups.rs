//! The sets of a model's weights that must be treated alike.

use std::collections::BTreeMap;

use super::Model;

impl Model<'_> {
    /// The weights that take one scheme: each layer's experts, each fused group, and the rest alone.
    pub fn units_of_choice(&self) -> Vec<Vec<usize>> {
        let mut is_taken = vec![false; self.weights.len()];
        let alone: Vec<_> = (0..self.weights.len()).map(|index| vec![index]).collect();
        let mut units = Vec::new();
        // An expert's fused group lies within its layer's experts.
        for group in self.experts.values().chain(&self.fused).chain(&alone) {
            if group.iter().all(|&member| !is_taken[member]) {
                group.iter().for_each(|&member| is_taken[member] = true);
                units.push(group.clone());
            }
        }
        units
    }

    /// Raises each weight's largest activation to that of all which share its global scale: its fused
    /// group, and the same projection of the layer's other experts. An expert sees too few tokens for
    /// its own to be a bound, and some of vLLM's kernels take one for the layer in any case.
    pub fn share_largest_activations(&self, largest: &mut [f32]) {
        let mut share = |group: &Vec<usize>| {
            let shared = group.iter().map(|&member| largest[member]).fold(0.0, f32::max);
            group.iter().for_each(|&member| largest[member] = shared);
        };
        for members in self.experts.values() {
            let mut by_projection = BTreeMap::<_, Vec<_>>::new();
            for &member in members {
                let projection = self.weights[member].module().rsplit('.').next();
                by_projection.entry(projection).or_default().push(member);
            }
            by_projection.values().for_each(&mut share);
        }
        self.fused.iter().for_each(share);
    }
}
