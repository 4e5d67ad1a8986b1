//! What `LocalDate.parse` and `ZonedDateTime.parse` accept.

use std::collections::HashSet;
use std::sync::LazyLock;

use chrono::NaiveDate;

/// `ZoneId.getAvailableZoneIds()` of Java 17.
static ZONE_IDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("zone_ids.txt").lines().collect());

pub fn is_local_date(text: &str) -> bool {
    let mut input = Input(text);
    input.date().is_some() && input.0.is_empty()
}

pub fn is_zoned_date_time(text: &str) -> bool {
    let mut input = Input(text);
    let zone = |rest: &str| rest.strip_prefix('[')?.strip_suffix(']').map(is_zone);
    input.date_time().is_some() && (input.0.is_empty() || zone(input.0) == Some(true))
}

fn is_zone(name: &str) -> bool {
    let is_offset = |text: &str| {
        let mut input = Input(text);
        text == "Z" || input.offset(true).is_some() && input.0.is_empty()
    };
    // A prefix and an offset win over the listed names, so `GMT+0` fails.
    match ["UTC", "GMT", "UT"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
    {
        Some(offset) => {
            matches!(offset, "") || name == "GMT0" || offset != "Z" && is_offset(offset)
        }
        None => is_offset(name) || ZONE_IDS.contains(name),
    }
}

/// The text that is still to be read.
struct Input<'a>(&'a str);

impl<'a> Input<'a> {
    fn date(&mut self) -> Option<()> {
        let sign = self.one_of("+-");
        let digits = self.digits();
        let year: u32 = digits.parse().ok().filter(|&year| year <= 999_999_999)?;
        let well_signed = match sign {
            None => digits.len() == 4,
            Some('+') => (5..=10).contains(&digits.len()),
            Some(_) => (4..=10).contains(&digits.len()) && year > 0,
        };
        let (month, day) = (self.field("-", 12)?, self.field("-", 31)?);
        // Leap years repeat every 400 years, and mirror each other about year 0.
        NaiveDate::from_ymd_opt((year % 400) as i32, month, day).and(well_signed.then_some(()))
    }

    fn date_time(&mut self) -> Option<()> {
        self.date()?;
        self.field("Tt", 23)?;
        self.field(":", 59)?;
        if self.0.starts_with(':') {
            self.field(":", 59)?;
            if self.one_of(".").is_some() && self.digits().len() > 9 {
                return None;
            }
        }
        self.one_of("Zz").map(drop).or_else(|| self.offset(false))
    }

    fn offset(&mut self, needs_minutes: bool) -> Option<()> {
        let mut seconds = self.field("+-", 18)? * 3600;
        if needs_minutes || self.0.starts_with(':') {
            seconds += self.field(":", 59)? * 60;
            if self.0.starts_with(':') {
                seconds += self.field(":", 59)?;
            }
        }
        (seconds <= 18 * 3600).then_some(())
    }

    /// One of the `leading` characters, then two digits.
    fn field(&mut self, leading: &str, max: u32) -> Option<u32> {
        self.one_of(leading)?;
        let digits = self.digits();
        digits
            .parse()
            .ok()
            .filter(|&number| digits.len() == 2 && number <= max)
    }

    fn digits(&mut self) -> &'a str {
        let (digits, rest) = self
            .0
            .split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits
    }

    fn one_of(&mut self, choices: &str) -> Option<char> {
        let first = self.0.chars().next().filter(|&c| choices.contains(c))?;
        self.0 = &self.0[first.len_utf8()..];
        Some(first)
    }
}
