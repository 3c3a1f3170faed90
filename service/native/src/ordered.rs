//! A map that, like Python's dict, knows the order in which its keys came. Only asking for that order costs.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

const FEW: usize = 64;

pub struct Ordered<K, V> {
    entries: HashMap<K, (u64, V)>,
    added: u64,
    /// The keys as they were when the oldest was last unknown, the oldest last. Some have gone since.
    by_age: Vec<(u64, K)>,
}

impl<K, V> Default for Ordered<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::default(), added: 0, by_age: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash, V> Ordered<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn contains(&self, key: &K) -> bool {
        self.entries.contains_key(key)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).map(|entry| &mut entry.1)
    }

    /// False if the key is taken, which changes nothing.
    pub fn add(&mut self, key: K, value: V) -> bool {
        let Entry::Vacant(place) = self.entries.entry(key) else { return false };
        self.added += 1;
        place.insert((self.added, value));
        true
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        if self.is_empty() { None } else { self.entries.remove(key).map(|entry| entry.1) }
    }

    /// The value, and whether `goes` had it removed. It takes one look-up.
    pub fn remove_if(&mut self, key: K, goes: impl FnOnce(&V) -> bool) -> Option<(V, bool)>
    where
        V: Copy,
    {
        let Entry::Occupied(found) = self.entries.entry(key) else { return None };
        let value = found.get().1;
        Some(if goes(&value) { (found.remove().1, true) } else { (value, false) })
    }

    /// Its cost is spread, so it is cheap however many entries there are.
    pub fn remove_oldest_if(&mut self, goes: impl Fn(&V) -> bool) -> Option<V> {
        while !self.is_empty() {
            let Some((place, key)) = self.by_age.last().copied() else {
                if self.len() <= FEW && !self.values().any(&goes) {
                    break;
                }
                self.by_age = self.entries.iter().map(|(key, entry)| (entry.0, *key)).collect();
                self.by_age.sort_unstable_by_key(|(place, _)| Reverse(*place));
                continue;
            };
            match self.entries.get(&key) {
                Some((at, value)) if *at == place => return goes(value).then(|| self.remove(&key))?,
                _ => _ = self.by_age.pop(),
            }
        }
        self.by_age = Vec::new();
        None
    }

    pub fn map_keys(&mut self, new: impl Fn(K) -> K) {
        self.entries = self.entries.drain().map(|(key, entry)| (new(key), entry)).collect();
        self.by_age = Vec::new();
    }

    /// In no order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut().map(|entry| &mut entry.1)
    }

    /// In no order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.values().map(|entry| &entry.1)
    }

    /// The oldest first.
    pub fn items(&self) -> Vec<(K, &V)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.0);
        entries.into_iter().map(|(key, entry)| (*key, &entry.1)).collect()
    }

    /// The oldest first.
    pub fn keys_where(&self, holds: impl Fn(&V) -> bool) -> Vec<K> {
        let mut keys: Vec<_> = self.entries.iter().filter(|(_, e)| holds(&e.1)).map(|(key, e)| (e.0, *key)).collect();
        keys.sort_unstable_by_key(|(place, _)| *place);
        keys.into_iter().map(|(_, key)| key).collect()
    }

    /// Gives back the room that a burst took.
    pub fn shrink(&mut self) {
        if self.entries.capacity() > 8 * self.len() + 256 {
            self.entries.shrink_to(2 * self.len());
            self.by_age = Vec::new();
        }
    }
}

impl<K: Copy + Eq + Hash, V> FromIterator<(K, V)> for Ordered<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(items: I) -> Self {
        let mut map = Self::default();
        for (key, value) in items {
            map.add(key, value);
        }
        map
    }
}
