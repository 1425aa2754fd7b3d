//! `replaces`.

use crate::config::Error;
use crate::config::error::suggest;
use crate::config::source::Place;
use crate::policy::Limit;

/// `replaces` has the names that each of `limits` listed.
pub fn link(at: &Place<'_>, limits: &mut [Limit], replaces: &[Vec<String>]) -> Result<(), Error> {
    let error = |limit: &Limit, message| at.key(limit.name()).key("replaces").error(message);
    let mut replaced: Vec<Vec<usize>> = vec![Vec::new(); limits.len()];
    for (index, name) in replaces
        .iter()
        .enumerate()
        .flat_map(|(index, names)| names.iter().map(move |it| (index, it)))
    {
        let Ok(other) = limits.binary_search_by_key(&name.as_str(), Limit::name) else {
            let help = suggest(name, limits.iter().map(Limit::name));
            return Err(error(&limits[index], format!("there is no limit `{name}`")).help(help));
        };
        limits[other].replaced_by.push(index);
        replaced[index].push(other);
    }

    // Peel off the limits that nothing replaces. What is left is in a cycle, or below one.
    let mut pending: Vec<usize> = limits.iter().map(|limit| limit.replaced_by.len()).collect();
    let mut free: Vec<usize> = (0..limits.len()).filter(|&index| pending[index] == 0).collect();
    while let Some(index) = free.pop() {
        for &other in &replaced[index] {
            pending[other] -= 1;
            free.extend((pending[other] == 0).then_some(other));
        }
    }
    let Some(mut index) = pending.iter().position(|&count| count > 0) else { return Ok(()) };
    let mut trail = Vec::new();
    while !trail.contains(&index) {
        trail.push(index);
        index =
            limits[index].replaced_by.iter().copied().find(|&it| pending[it] > 0).unwrap_or(index);
    }
    let cycle =
        trail.iter().skip_while(|&&it| it != index).chain([&index]).map(|&it| limits[it].name());
    let cycle = cycle.collect::<Vec<_>>().join("` is replaced by `");
    Err(error(&limits[index], "`replaces` goes round in a cycle".into()).help(format!("`{cycle}`")))
}
