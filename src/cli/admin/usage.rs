//! `tidegate usage`. Rows are printed as their pages arrive, so an export is never in memory whole.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use clap::{Args, ValueEnum};

use super::client::AdminClientArgs;
use super::flags::WhoFlags;
use crate::admin::api::{GetUsage, UsagePage};
use crate::cli::table;
use crate::usage::UsageRow;

const COLUMNS: [&str; 7] = ["limit", "tenant", "user", "day", "requests", "refused", "units"];

#[derive(Args)]
pub struct Usage {
    #[command(flatten)]
    who: Option<WhoFlags>,
    /// Only this limit
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// The first day, such as 2027-01-01 [default: the first of the month]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// A row for each day, and not one for all of them
    #[arg(long)]
    by: Option<By>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    client: AdminClientArgs,
}

#[derive(Clone, ValueEnum)]
enum By {
    Day,
}

impl Usage {
    pub fn execute(self) -> anyhow::Result<()> {
        let Self { who, limit, from, to, by, csv, client } = self;
        let who = who.map(WhoFlags::read).transpose()?;
        let mut next = Some(GetUsage { who, limit, from, to, by_day: by.is_some(), page: None });
        let mut pages = std::iter::from_fn(|| {
            let request = next.take()?;
            Some(client.call(&request).inspect(|page| {
                let (from, to) = (Some(page.from.clone()), Some(page.to.clone()));
                next = page.next.map(|page| GetUsage { from, to, page: Some(page), ..request });
            }))
        });
        // A wrong flag then prints its error and nothing else.
        let pages = pages.next().transpose()?.map(Ok).into_iter().chain(pages);

        let out = &mut BufWriter::new(io::stdout().lock());
        match (csv, client.wants_json()) {
            (true, _) => write_csv(pages, &mut *out)?,
            (_, true) => write_json(pages, &mut *out)?,
            _ => write_tables(pages, out)?,
        }
        Ok(out.flush()?)
    }
}

fn write_csv(
    pages: impl Iterator<Item = anyhow::Result<UsagePage>>,
    out: impl Write,
) -> anyhow::Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(COLUMNS)?;
    for page in pages {
        for UsageRow { limit, tenant, user, day, requests, refused, units } in &page?.rows {
            let (tenant, user) = (tenant.as_deref().map(as_text), user.as_deref().map(as_text));
            csv.serialize((as_text(limit), tenant, user, day, requests, refused, units))?;
        }
    }
    Ok(csv.flush()?)
}

/// A spreadsheet would run a name that starts like a formula. A name that starts with the mark is
/// marked too, so that removing one mark always gives the name back.
fn as_text(name: &str) -> Cow<'_, str> {
    let is_risky = |first: char| {
        "=+-@'＝＋－＠".contains(first) || first.is_whitespace() || first.is_control()
    };
    if name.starts_with(is_risky) { format!("'{name}").into() } else { name.into() }
}

fn write_json(
    pages: impl Iterator<Item = anyhow::Result<UsagePage>>,
    mut out: impl Write,
) -> anyhow::Result<()> {
    write!(out, "{{\"rows\": [")?;
    let mut separator = "";
    for page in pages {
        for row in &page?.rows {
            write!(
                out,
                "{}\n  {}",
                std::mem::replace(&mut separator, ","),
                serde_json::to_string(row)?
            )?;
        }
    }
    Ok(writeln!(out, "\n]}}")?)
}

fn write_tables(
    pages: impl Iterator<Item = anyhow::Result<UsagePage>>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let (mut days, mut is_empty) = (String::new(), true);
    for page in pages {
        let UsagePage { rows, from, to, units: unit_of, .. } = page?;
        let or_dash = |text: Option<&str>| text.unwrap_or("-").to_owned();
        let cells = |UsageRow { limit, tenant, user, day, requests, refused, units }: &UsageRow| {
            let units = unit_of.get(&**limit).copied().unwrap_or_default().amount(*units);
            let (tenant, user, day) =
                (or_dash(tenant.as_deref()), or_dash(user.as_deref()), or_dash(day.as_deref()));
            [limit.to_string(), tenant, user, day, requests.to_string(), refused.to_string(), units]
        };
        if !rows.is_empty() {
            table::write(out, COLUMNS, rows.iter().map(cells))?;
        }
        (days, is_empty) = (format!("{from} to {to}"), is_empty && rows.is_empty());
    }
    if is_empty {
        return Ok(writeln!(
            out,
            "Nothing is recorded from {days}. Only limits with `record = true` keep usage."
        )?);
    }
    Ok(writeln!(out, "\nFrom {days}.")?)
}
