//! Moves recorded usage to where it is kept, and reads it from there.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::{Day, KEPT_DAYS, Row, UsageBuffer, outbox, redis, table};
use crate::algorithm::Calendar;
use crate::clock;
use crate::history::History;
use crate::store::redis::RedisHandle;

pub struct UsageStore {
    buffer: Arc<UsageBuffer>,
    history: History,
    redis: Option<Arc<RedisHandle>>,
    /// The last batch that Redis has confirmed. It is deleted with the next save, which spares
    /// the disk a write.
    confirmed: Mutex<i64>,
}

impl UsageStore {
    pub fn new(
        buffer: Arc<UsageBuffer>,
        history: History,
        redis: Option<Arc<RedisHandle>>,
    ) -> Self {
        Self { buffer, history, redis, confirmed: Mutex::default() }
    }

    /// To be called once a second. What a failure leaves is tried again next time. Returns whether
    /// it sent anything to Redis.
    pub async fn flush(&self) -> anyhow::Result<bool> {
        if self.buffer.is_empty() && !self.history.is_in_use() {
            return Ok(false);
        }
        let mut confirmed = self.confirmed.lock().await;
        self.save(*confirmed).await?;
        let Some(handle) = &self.redis else { return Ok(false) };
        let batches = self.history.run(outbox::waiting).await?;
        for batch in &batches {
            redis::add(handle, batch, clock::now()).await?;
            *confirmed = batch.id;
        }
        Ok(!batches.is_empty())
    }

    /// For a stop. While batches are waiting, one flush leaves the newer rows behind.
    pub async fn flush_all(&self) -> anyhow::Result<()> {
        while self.flush().await? {}
        Ok(())
    }

    /// The buffer is drained on the other thread, so nothing is lost if this future is dropped.
    async fn save(&self, confirmed: i64) -> anyhow::Result<()> {
        let (buffer, history) = (self.buffer.clone(), self.history.clone());
        let sender = self.redis.as_ref().map(|redis| redis.store.id.clone());
        let oldest = Day(Day::of(Calendar::default().date(clock::now())).0 - KEPT_DAYS - 1);
        let save = move |rows: Vec<Row>| {
            history.run_here(|database| match sender {
                Some(sender) => {
                    outbox::confirm(database, confirmed)?;
                    outbox::add(database, &sender, rows)
                }
                None => {
                    table::delete_before(database, oldest)?;
                    table::add(database, &rows)
                }
            })
        };
        Ok(spawn_blocking(move || buffer.drain(save)).await??)
    }

    pub(super) async fn read(
        &self,
        buckets: &[u16],
        days: RangeInclusive<i32>,
    ) -> anyhow::Result<Vec<Row>> {
        if let Some(handle) = &self.redis {
            let reads = buckets.iter().map(|&bucket| redis::read(handle, bucket, days.clone()));
            return Ok(try_join_all(reads).await?.into_iter().flatten().collect());
        }
        if !self.history.is_in_use() {
            return Ok(Vec::new());
        }
        let buckets = buckets.to_vec();
        self.history.run(move |database| table::read(database, &buckets, days)).await
    }
}
