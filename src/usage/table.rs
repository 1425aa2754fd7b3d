//! The table of totals in `history.db`. Without Redis it is the record itself. With Redis it
//! gathers what comes while earlier batches are still waiting to be sent.

use std::ops::RangeInclusive;

use rusqlite::{Connection, Result, params};

use super::{Day, Row, Totals};

const COLUMNS: &str = "day, bucket, name, requests, refused, units";

pub fn add(database: &Connection, rows: &[Row]) -> Result<()> {
    let mut upsert = database.prepare(
        "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
         SET requests = requests + ?4, refused = refused + ?5, units = units + ?6",
    )?;
    for Row { day, bucket, name, totals } in rows {
        let [requests, refused, units] =
            [totals.requests, totals.refused, totals.units].map(|n| n as i64);
        upsert.execute(params![day.0, bucket, name, requests, refused, units])?;
    }
    Ok(())
}

pub fn read(database: &Connection, buckets: &[u16], days: RangeInclusive<i32>) -> Result<Vec<Row>> {
    let mut select =
        database.prepare(&format!("SELECT {COLUMNS} FROM usage WHERE day = ? AND bucket = ?"))?;
    let mut rows = Vec::new();
    for (bucket, day) in
        buckets.iter().flat_map(|bucket| days.clone().map(move |day| (bucket, day)))
    {
        for row in select.query_map(params![day, bucket], read_row)? {
            rows.push(row?);
        }
    }
    Ok(rows)
}

/// Removes up to `most` rows, and returns them.
pub fn take(database: &Connection, most: u32) -> Result<Vec<Row>> {
    let oldest = "SELECT day, bucket, name FROM usage LIMIT ?";
    let delete =
        format!("DELETE FROM usage WHERE (day, bucket, name) IN ({oldest}) RETURNING {COLUMNS}");
    database.prepare(&delete)?.query_map([most], read_row)?.collect()
}

pub fn delete_before(database: &Connection, day: Day) -> Result<()> {
    database.execute("DELETE FROM usage WHERE day < ?", [day.0]).map(drop)
}

fn read_row(row: &rusqlite::Row<'_>) -> Result<Row> {
    let count = |column| row.get::<_, i64>(column).map(|count| count as u64);
    let totals = Totals { requests: count(3)?, refused: count(4)?, units: count(5)? };
    Ok(Row { day: Day(row.get(0)?), bucket: row.get(1)?, name: row.get(2)?, totals })
}
