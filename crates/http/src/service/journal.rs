//! The writes (POST, PUT and the like) that a service has received since it started, as one sequence whose
//! links say which request made each object. A failure on a leftover, which is an object from an earlier run,
//! can then be given the requests that made the object.

use std::collections::HashMap;

use super::client::Reply;
use crate::request::sequence::{
    LOCATION, Link, Request, Sequence, UNIQUE, child, plain, replace_text, walk,
};

/// The journal is cleared when it exceeds this many requests or `MAX_BYTES`.
const MAX_REQUESTS: usize = 20_000;
const MAX_BYTES: usize = 8 << 20;
const MAX_NAMES_PER_REPLY: usize = 32;

#[derive(Default)]
pub(super) struct Journal {
    pub writes: Sequence,
    /// Which write created each object. The key is the collection's path and an identifier from the
    /// reply; the value is the index of the POST and the identifier's JSON pointer.
    creators: HashMap<(String, String), (usize, String)>,
    bytes: usize,
    runs: usize,
}

impl Journal {
    /// Adds a run, given its requests as they were sent, with linked values filled in.
    pub fn record(&mut self, sent: &[Request], replies: &[Reply]) {
        if self.writes.requests.len() > MAX_REQUESTS || self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.runs += 1;
        let mut moved = vec![None; sent.len()];
        for (index, (request, reply)) in sent.iter().zip(replies).enumerate() {
            // A write that got a 5xx is kept, since it may have changed something before it failed.
            if !request.is_write() || (400..500).contains(&reply.status) {
                continue;
            }
            let mut kept = request.clone();
            kept.links
                .retain_mut(|link| moved[link.reply].map(|reply| link.reply = reply).is_some());
            self.link_leftovers(&mut kept, request);
            // Each run had its own unique word. Numbering them keeps the names apart when the
            // journal is replayed as one run.
            replace_text(&mut kept.values, UNIQUE, &format!("{UNIQUE}{}", self.runs));
            moved[index] = Some(self.writes.requests.len());
            if request.method == "POST" && reply.is_success() {
                self.note_creator(request, reply);
            }
            self.bytes += kept.values.to_string().len() + kept.path.len();
            self.writes.requests.push(kept);
        }
    }

    fn note_creator(&mut self, request: &Request, reply: &Reply) {
        let mut places = vec![LOCATION.to_owned()];
        if let Some(body) = reply.json() {
            walk(body, "", &mut |pointer, _| places.push(pointer.to_owned()));
        }
        let is_name = |place: &&String| {
            let place = place.to_ascii_lowercase();
            ["id", "key", "slug", "name", LOCATION]
                .iter()
                .any(|end| place.ends_with(end))
                && place.matches('/').count() <= 2
        };
        let collection = request.fill(&request.path).trim_end_matches('/').to_owned();
        for place in places.iter().filter(is_name).take(MAX_NAMES_PER_REPLY) {
            let is_own =
                place.matches('/').count() < 2 && !place.contains('_') && !place.ends_with("Id");
            if let Some(value) = reply.value(place) {
                let key = (collection.clone(), plain(&value));
                let creator = (self.writes.requests.len(), place.clone());
                // `owner_id` may equal the id of an earlier object, and must not take its place.
                if is_own || !self.creators.contains_key(&key) {
                    self.creators.insert(key, creator);
                }
            }
        }
    }

    /// Links each path parameter that named an object from an earlier run to the write that created
    /// it. A parameter that has a link keeps it.
    fn link_leftovers(&self, request: &mut Request, sent: &Request) {
        for (name, value) in sent.values["path"].as_object().into_iter().flatten() {
            let Some((collection, _)) = sent.path.split_once(&format!("/{{{name}}}")) else {
                continue;
            };
            let slot = child("/path", name);
            if let Some((creator, place)) =
                self.creators.get(&(sent.fill(collection), plain(value)))
                && !request.is_linked(&slot)
            {
                request.link(Link::new(&slot, *creator, place));
            }
        }
    }

    /// `sequence`, preceded by the earlier writes that created or changed the objects it used, so
    /// that it fails on a fresh service too.
    pub fn standalone(&self, sequence: &Sequence, sent: &[Request]) -> Sequence {
        let own = self.writes.requests.len();
        let mut tail = sequence.requests[..sent.len()].to_vec();
        let mut is_needed = vec![false; own];
        for (request, sent) in tail.iter_mut().zip(sent) {
            // A value from a GET's reply may name a leftover too, so a link to its creator is preferred.
            let (read, made) = request
                .links
                .drain(..)
                .partition::<Vec<_>, _>(|link| !sequence.requests[link.reply].is_write());
            let shifted = |link: Link| Link {
                reply: link.reply + own,
                ..link
            };
            request.links.extend(made.into_iter().map(shifted));
            self.link_leftovers(request, sent);
            let unreplaced: Vec<_> = read
                .into_iter()
                .filter(|link| !request.is_linked(&link.to))
                .collect();
            request.links.extend(unreplaced.into_iter().map(shifted));
            request
                .links
                .iter()
                .filter(|link| link.reply < own)
                .for_each(|link| is_needed[link.reply] = true);
        }
        if !is_needed.contains(&true) {
            return Sequence::new(sequence.requests[..sent.len()].to_vec());
        }
        let writes = &self.writes.requests;
        // This adds the writes that use a needed object, and the next loop adds all that those depend on.
        for index in 0..own {
            is_needed[index] |= writes[index].links.iter().any(|link| is_needed[link.reply]);
        }
        for index in (0..own).rev() {
            if is_needed[index] {
                writes[index]
                    .links
                    .iter()
                    .for_each(|link| is_needed[link.reply] = true);
            }
        }
        let order: Vec<_> = (0..own + tail.len())
            .filter(|&index| index >= own || is_needed[index])
            .collect();
        Sequence::new([writes.clone(), tail].concat()).select(&order)
    }
}
