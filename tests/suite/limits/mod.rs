//! Whom limits refuse, and what they say.

mod algorithms;
mod basics;
mod concurrency;
mod costs;
mod nginx;
mod protection;
mod queues;
mod rollout;
