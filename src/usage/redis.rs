//! Recorded usage in Redis: a hash for each day and bucket.

use std::ops::RangeInclusive;

use redis::cmd;

use super::outbox::Batch;
use super::{Day, KEPT_DAYS, Row, Totals};
use crate::algorithm::Timestamp;
use crate::store::redis::{CallError, RedisHandle};

const ADD: &str = include_str!("../../lua/usage.lua");
const READ: &str = "local all = {}
    for i = 1, #KEYS do all[i] = redis.call('HGETALL', KEYS[i]) end
    return all";
const DAY_MILLIS: i64 = 86_400_000;
/// With a hundred rows in each, one call takes Redis about a millisecond.
const DAYS_AT_ONCE: usize = 16;

pub async fn add(redis: &RedisHandle, batch: &Batch, now: Timestamp) -> Result<(), CallError> {
    let mut command = cmd("EVAL");
    command.arg(ADD).arg(1 + batch.rows.len());
    command.arg(redis.fleet_key(&format!("usage-sender:{}", batch.sender)));
    for row in &batch.rows {
        command.arg(key(redis, row.day.0, row.bucket));
    }
    command.arg(batch.id).arg(i64::from(KEPT_DAYS) * DAY_MILLIS);
    for Row { day, name, totals: Totals { requests, refused, units }, .. } in &batch.rows {
        // A day ends up to 12 hours later than it does in UTC.
        let lifetime = i64::from(day.0 + KEPT_DAYS + 2) * DAY_MILLIS - now.unix_millis() as i64;
        command.arg(name).arg(requests).arg(refused).arg(units).arg(lifetime);
    }
    redis.fleet_query(&command).await
}

pub async fn read(
    redis: &RedisHandle,
    bucket: u16,
    days: RangeInclusive<i32>,
) -> Result<Vec<Row>, CallError> {
    let (days, mut rows) = (Vec::from_iter(days), Vec::new());
    for days in days.chunks(DAYS_AT_ONCE) {
        let keys: Vec<_> = days.iter().map(|&day| key(redis, day, bucket)).collect();
        let hashes: Vec<Vec<String>> =
            redis.fleet_query(cmd("EVAL").arg(READ).arg(keys.len()).arg(keys)).await?;
        for (&day, fields) in days.iter().zip(hashes) {
            let mut fields = fields.into_iter();
            while let Some((name, value)) = fields.next().zip(fields.next()) {
                rows.extend(totals(&value).map(|totals| Row {
                    day: Day(day),
                    bucket,
                    name,
                    totals,
                }));
            }
        }
    }
    Ok(rows)
}

fn key(redis: &RedisHandle, day: i32, bucket: u16) -> String {
    redis.fleet_key(&format!("usage:{day}:{bucket}"))
}

fn totals(value: &str) -> Option<Totals> {
    let mut numbers = value.split(' ').map(|number| number.parse().ok());
    Some(Totals { requests: numbers.next()??, refused: numbers.next()??, units: numbers.next()?? })
}
