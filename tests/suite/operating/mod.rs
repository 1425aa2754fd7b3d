//! Watching and steering a server that runs.

mod access_log;
mod admin_api;
mod audit;
mod blocks;
mod daily_jobs;
mod dashboard;
mod decision_service;
mod first_release;
mod lifecycle;
mod metrics;
mod naming;
mod prometheus;
mod restarts;
mod saved_state;
mod systemd;
mod truth;
