//! W3C's extended format, in which a `#Fields:` line names the columns.

use super::field::{Field, Fields};

pub struct Columns {
    count: usize,
    date: Option<usize>,
    time: Option<usize>,
    fields: Vec<(Field, String, usize)>,
}

impl Columns {
    pub fn new(header: &str, names: &[(Field, String)]) -> Self {
        let columns = || header.split_whitespace();
        let position = |name: &str| columns().position(|own| own.eq_ignore_ascii_case(name));
        let fields =
            names.iter().filter_map(|(field, name)| Some((*field, name.clone(), position(name)?)));
        Self {
            count: columns().count(),
            date: position("date"),
            time: position("time"),
            fields: fields.collect(),
        }
    }

    /// `time` is where the date and the time are put together.
    pub fn parse<'a>(&'a self, line: &'a str, time: &'a mut String) -> Option<Fields<'a>> {
        let values: Vec<_> = line.split(if line.contains('\t') { '\t' } else { ' ' }).collect();
        if values.len() != self.count {
            return None;
        }

        let mut fields = Fields::default();
        for (field, name, nth) in &self.fields {
            // The standard has seconds with a fraction, and IIS whole milliseconds.
            let is_millis = name == "time-taken" && !values[*nth].contains('.');
            fields.offer(if is_millis { Field::DurationMs } else { *field }, name, values[*nth]);
        }
        if let Some((day, clock)) = self.date.zip(self.time) {
            // The standard says that times are in UTC.
            *time = format!("{}T{}Z", values[day], values[clock]);
            fields.offer(Field::Time, "time", time);
        }
        Some(fields)
    }
}
