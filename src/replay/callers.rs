//! The callers that one limit has met, each with a number and a name.

use std::fmt::Write;
use std::io;

use foldhash::HashMap;

use super::read::Entry;
use super::recording::Recording;
use crate::algorithm::CallerKey;
use crate::policy::{Caller, KeyPart, KeySpec, Request, Subject, client_network};

/// A name is cut to so many characters of each value.
const VALUE_SHOWN: usize = 120;

/// A caller is what the key says of who sent a request. The parts that say what was asked for,
/// such as `endpoint`, are left out. A key with no others counts whoever sent it.
#[derive(Default)]
pub struct Callers {
    buckets: HashMap<CallerKey, u32>,
    /// Empty where each bucket is one caller, whose number is then the bucket's.
    by_name: HashMap<String, u32>,
    bucket_count: usize,
    /// In order of number. Only a few are ever shown.
    names: Recording<String>,
    pub requests: Vec<u64>,
}

/// One request, as far as it says who sent it.
pub struct Sender<'a, 'r> {
    pub key: &'a KeySpec,
    pub caller: &'a Caller,
    pub request: &'a Request<'r>,
    pub entry: &'a Entry,
}

impl Callers {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn bucket_count(&self) -> usize {
        self.bucket_count
    }

    /// For when the log has ended, and the memory is needed for other things.
    pub fn drop_indexes(&mut self) {
        (self.buckets, self.by_name) = Default::default();
    }

    pub fn bucket(&mut self, key: CallerKey) -> u32 {
        *self.buckets.entry(key).or_insert_with(|| {
            self.bucket_count += 1;
            self.bucket_count as u32 - 1
        })
    }

    /// Counts a request, and gives its caller's number. `own_bucket` is one that nobody shares.
    pub fn count(&mut self, sender: &Sender<'_, '_>, own_bucket: Option<u32>) -> io::Result<u32> {
        let next = self.len() as u32;
        let number =
            own_bucket.unwrap_or_else(|| *self.by_name.entry(sender.name()).or_insert(next));
        if number == next {
            self.names.push(sender.entry.time, &sender.name())?;
            self.requests.push(0);
        }
        self.requests[number as usize] += 1;
        Ok(number)
    }

    pub fn names(&self, numbers: &[u32]) -> io::Result<Vec<String>> {
        let (mut names, mut number) = (vec![String::new(); numbers.len()], 0);
        self.names.for_each(|_, name| {
            if let Some(position) = numbers.iter().position(|&wanted| wanted == number) {
                names[position].clone_from(name);
            }
            number += 1;
        })?;
        Ok(names)
    }
}

impl Sender<'_, '_> {
    fn name(&self) -> String {
        let (mut values, mut has_subject) = (String::new(), false);
        for part in self.key.parts().iter().filter(|part| part.can_be_address()) {
            match part.value(self.request) {
                Some(value) => {
                    let shown: String = value.chars().take(VALUE_SHOWN).collect();
                    let _ = write!(values, ", {part} {shown:?}");
                }
                None => has_subject = true,
            }
        }
        match values.strip_prefix(", ") {
            Some(values) if !has_subject => values.into(),
            _ => self.subject() + &values,
        }
    }

    fn subject(&self) -> String {
        let logged_name = self.entry.client_name().filter(|_| self.caller.ip == self.entry.peer);
        match (self.key.subject(self.caller), logged_name) {
            (Subject::Ip(_), Some(name)) => format!("client {name}"),
            (Subject::Ip(network), None) if network.is_ipv6() => {
                let prefix = self.key.ipv6_prefix;
                format!("ip {}/{prefix}", client_network(self.caller.ip, prefix))
            }
            (subject @ Subject::Ip(_), None) => subject.to_string(),
            // Two stores can each have an app of one name.
            (subject, _) => match KeyPart::Tenant.identity(self.caller) {
                Some(tenant)
                    if tenant != subject && self.key.parts().contains(&KeyPart::Tenant) =>
                {
                    format!("{tenant}, {subject}")
                }
                _ => subject.to_string(),
            },
        }
    }
}
