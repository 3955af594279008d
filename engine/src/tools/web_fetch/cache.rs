//! A cache of the pages fetched in the last fifteen minutes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolgate_policy::Grant;
use url::Url;

const LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_PAGES: usize = 256;
const MAX_BYTES: usize = 32 << 20;

/// Oldest first.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<Entry>>);

struct Entry {
    url: Url,
    /// The grant that the page was fetched under.
    grant: Arc<Grant>,
    text: Arc<str>,
    fetched: Instant,
}

impl Cache {
    /// A page is served only to a call with the same network grant as the one that fetched it: the host
    /// may have resolved to an address that other grants refuse.
    pub(super) fn get(&self, url: &Url, grant: &Grant, now: Instant) -> Option<Arc<str>> {
        let mut entries = self.0.lock();
        entries.retain(|entry| now < entry.fetched + LIFETIME);
        let entry = entries.iter().rfind(|entry| {
            entry.url == *url
                && entry.grant.net == grant.net
                && (&entry.grant.only, &entry.grant.secrets) == (&grant.only, &grant.secrets)
                && Arc::ptr_eq(&entry.grant.denials, &grant.denials)
        })?;
        Some(Arc::clone(&entry.text))
    }

    pub(super) fn put(&self, url: &Url, grant: &Arc<Grant>, text: Arc<str>, now: Instant) {
        let mut entries = self.0.lock();
        entries.push_back(Entry {
            url: url.clone(),
            grant: Arc::clone(grant),
            text,
            fetched: now,
        });
        while entries.len() > MAX_PAGES
            || entries.iter().map(|entry| entry.text.len()).sum::<usize>() > MAX_BYTES
        {
            entries.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use toolgate_policy::grant::Base;
    use toolgate_policy::{HostPattern, Places};

    use super::*;

    fn grant() -> Grant {
        let places = Places {
            workspace: "/work".into(),
            home: "/home".into(),
        };
        Grant::builtin(Base::Readonly, Arc::new(places), Arc::default())
    }

    #[test]
    fn a_page_is_served_while_fresh_and_to_the_same_reach() {
        let (cache, now) = (Cache::default(), Instant::now());
        let url = Url::parse("https://example.com/").unwrap();
        let narrow = grant();
        let wide = Arc::new(Grant {
            net: vec![HostPattern::parse("10.0.0.0/8").unwrap()],
            ..narrow.clone()
        });
        let other_policy = Grant {
            net: wide.net.clone(),
            ..grant()
        };
        cache.put(&url, &wide, "page".into(), now);

        assert_eq!(cache.get(&url, &wide, now).as_deref(), Some("page"));
        assert_eq!(cache.get(&url, &narrow, now), None);
        assert_eq!(cache.get(&url, &other_policy, now), None);
        assert_eq!(cache.get(&url, &wide, now + LIFETIME), None);
    }

    #[test]
    fn the_oldest_page_makes_way() {
        let (cache, grant, now) = (Cache::default(), Arc::new(grant()), Instant::now());
        let url = |n: usize| Url::parse(&format!("https://example.com/{n}")).unwrap();
        let text: Arc<str> = "x".repeat(MAX_BYTES / 2).into();
        (0..3).for_each(|n| cache.put(&url(n), &grant, Arc::clone(&text), now));
        let kept = [0, 1, 2].map(|n| cache.get(&url(n), &grant, now).is_some());
        assert_eq!(kept, [false, true, true]);
    }
}
