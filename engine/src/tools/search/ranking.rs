//! Keeps the first few of any number of results in key order, whatever order threads find them in.

use std::collections::BTreeMap;

/// Groups of lines, by key. Only those that reach into the first `wanted` lines are kept.
pub(super) struct Ranking<K> {
    groups: BTreeMap<K, Vec<String>>,
    lines: usize,
    wanted: usize,
}

impl<K: Ord> Ranking<K> {
    pub(super) fn new(wanted: usize) -> Self {
        Self {
            groups: BTreeMap::new(),
            lines: 0,
            wanted,
        }
    }

    /// Whether a group with this key would be kept.
    pub(super) fn has_room_for(&self, key: &K) -> bool {
        let last = self.groups.last_key_value();
        self.lines < self.wanted || last.is_some_and(|(last, _)| key < last)
    }

    pub(super) fn add(&mut self, key: K, lines: Vec<String>) {
        self.lines += lines.len();
        self.groups.insert(key, lines);
        while let Some(last) = self.groups.last_entry()
            && self.lines - last.get().len() >= self.wanted
        {
            self.lines -= last.remove().len();
        }
    }

    pub(super) fn into_lines(self) -> impl Iterator<Item = String> {
        self.groups.into_values().flatten().take(self.wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_arrival_makes_no_difference() {
        let mut random = fastrand::Rng::with_seed(3);
        let group = |key: usize| vec![key.to_string(); key % 3 + 1];
        for wanted in 1..70 {
            let mut keys: Vec<_> = (0..30).collect();
            random.shuffle(&mut keys);
            let mut ranking = Ranking::new(wanted);
            for key in keys {
                if ranking.has_room_for(&key) {
                    ranking.add(key, group(key));
                }
                assert!(ranking.lines < wanted + 3);
            }
            assert!(
                ranking
                    .into_lines()
                    .eq((0..30).flat_map(group).take(wanted))
            );
        }
    }
}
